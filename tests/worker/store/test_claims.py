import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from nasa.schemas.jobs import JOB_REQUEST as ANY_SPEC
from nasa.schemas.jobs import JobError, JobProgress, ScoreJob
from worker.errors import ConflictError, OverloadedError
from worker.store import Store
from worker.store.database import NOW
from worker.store.jobs import JobDependencies
from worker.store.tables import jobs

JOB_REQUEST = ScoreJob(type="score", model="some/model")


def expire_leases(store):
    with store.database.write() as connection:
        connection.execute(update(jobs).values(lease_until=NOW - 1))
    store.claims.sweep()


def test_racing_workers_claim_each_job_once(store):
    ids = [store.jobs.submit(JOB_REQUEST, JobDependencies()).id for _ in range(40)]
    with ThreadPoolExecutor(6) as pool:
        taken = pool.map(lambda _: [claim.id for claim in iter(store.claims.claim, None)], range(6))
    assert sorted(id_ for claimed in taken for id_ in claimed) == sorted(ids)


def test_a_live_lease_outlasts_a_sweep(store):
    job = store.jobs.submit(JOB_REQUEST, JobDependencies())
    progress = JobProgress(stage="Scoring", done=1, total=2)
    assert store.claims.renew(store.claims.claim(), progress)
    store.claims.sweep()
    assert (store.jobs.get(job.id).status, store.jobs.get(job.id).progress) == ("running", progress)


def test_a_worker_that_lost_its_lease_cannot_write(store):
    job = store.jobs.submit(JOB_REQUEST, JobDependencies())
    old = store.claims.claim()
    expire_leases(store)
    new = store.claims.claim()
    assert not store.claims.renew(old)
    assert not store.claims.set_journal(old, "late")
    assert not store.claims.succeed(old, {"by": "old"}, None)
    assert not store.claims.fail(old, JobError(type="late", message=""))
    assert store.claims.succeed(new, {"by": "new"}, None)
    done = store.jobs.get(job.id)
    assert (done.status, done.result, done.attempts, done.error) == ("succeeded", {"by": "new"}, 2, None)


def test_a_job_fails_after_three_lost_attempts(store):
    job = store.jobs.submit(JOB_REQUEST, JobDependencies())
    for _ in range(3):
        assert store.claims.claim().id == job.id
        expire_leases(store)
    assert store.claims.claim() is None
    assert (store.jobs.get(job.id).status, store.jobs.get(job.id).error.type) == ("failed", "worker_lost")


def test_releasing_a_job_costs_no_attempt(store):
    job = store.jobs.submit(JOB_REQUEST, JobDependencies())
    store.claims.release(store.claims.claim())
    assert (store.jobs.get(job.id).status, store.jobs.get(job.id).attempts) == ("queued", 0)


def test_a_cancelled_job_is_not_claimed_and_takes_no_result(store):
    running = store.jobs.submit(JOB_REQUEST, JobDependencies())
    claim = store.claims.claim()
    queued = store.jobs.submit(JOB_REQUEST, JobDependencies())
    assert [store.jobs.cancel(job.id).status for job in (running, queued, queued)] == ["cancelled"] * 3
    assert store.claims.claim() is None
    assert not store.claims.succeed(claim, {}, None)


def test_a_finished_job_cannot_be_cancelled(store):
    job = store.jobs.submit(JOB_REQUEST, JobDependencies())
    store.claims.succeed(store.claims.claim(), {}, None)
    with pytest.raises(ConflictError, match="already succeeded"):
        store.jobs.cancel(job.id)


def test_racing_requests_under_one_key_make_one_job(store):
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: store.jobs.submit(JOB_REQUEST, JobDependencies(), "key").id, range(12)))) == 1
    with pytest.raises(ConflictError, match="different request"):
        store.jobs.submit(ScoreJob(type="score", model="other/model"), JobDependencies(), "key")


def test_pages_list_every_job_once(store):
    ids, seen, page = {store.jobs.submit(JOB_REQUEST, JobDependencies()).id for _ in range(7)}, [], None
    while page is None or page.has_more:
        page = store.jobs.page(3, seen[-1] if seen else None)
        seen += [job.id for job in page.data]
    assert sorted(seen) == sorted(ids)


def test_jobs_are_claimed_by_priority_then_age_and_only_of_the_wanted_types(store):
    submitted = [("score", 0), ("decide", 9), ("score", 5), ("score", 0), ("score", -1)]
    ids = [
        store.jobs.submit(
            ANY_SPEC.validate_python({"type": kind, "model": "m", "priority": priority}), JobDependencies()
        ).id
        for kind, priority in submitted
    ]
    assert [claim.id for claim in iter(lambda: store.claims.claim(["score"]), None)] == [
        ids[index] for index in (2, 0, 3, 4)
    ]


def test_a_full_queue_refuses_a_new_job_but_not_a_repeated_request(store):
    small = Store(store.settings.model_copy(update={"max_queued_jobs": 1}))
    first = small.jobs.submit(JOB_REQUEST, JobDependencies(), "key")
    with pytest.raises(OverloadedError, match="NASA_MAX_QUEUED_JOBS"):
        small.jobs.submit(JOB_REQUEST, JobDependencies())
    assert small.jobs.submit(JOB_REQUEST, JobDependencies(), "key") == first
    small.close()


def test_callers_take_turns_within_a_priority(store):
    for caller, priority in [("busy", 0)] * 3 + [("quiet", 0), ("", 0), ("busy", 1)]:
        store.jobs.submit(JOB_REQUEST.model_copy(update={"priority": priority}), JobDependencies(caller=caller))
        time.sleep(0.002)
    callers = [store.jobs.get(claim.id).caller for claim in iter(store.claims.claim, None)]
    assert callers == ["busy", "quiet", None, "busy", "busy", "busy"]


def test_a_full_queue_of_jobs_refuses_only_callers_that_have_their_share(store):
    store.jobs._settings = store.settings.model_copy(update={"max_queued_jobs": 4})

    def accepted(caller):
        for count in range(9):
            try:
                store.jobs.submit(JOB_REQUEST, JobDependencies(caller=caller))
            except OverloadedError:
                return count
        return None

    assert [accepted(caller) for caller in ("busy", "quiet", "busy")] == [4, 2, 0]
