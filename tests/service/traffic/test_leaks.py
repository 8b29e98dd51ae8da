"""Text from the decision log reaches only keys with the review scope."""

import random
import re

from nasa.client import Client
from service.api.keys import SCOPES
from tests.processes import Service
from tests.tiny import learnable_rows

MARK = "zq7mark"
KEYS = ",".join(["all", *(f"{scope}:{scope}" for scope in SCOPES), "both:decide+jobs"])


def refit_on_marked_text(client, tiny):
    """Return the ids of everything that is stored, after a refit and two jobs on its feedback."""
    rows = {f"{row['question']} {MARK}": row["label"] for row in learnable_rows(90)}
    decisions = [answer.decision_id for answer in client.decide(tiny, list(rows)).answers]
    for id_, label in zip(decisions, rows.values(), strict=True):
        client.feedback(id_, label)
    refit = client.submit("refit", tiny, options={"method": "readout"})
    delta, feedback = client.wait(refit.id)["delta"], refit.options["feedback"]
    jobs = [client.submit(kind, delta, feedback).id for kind in ("decide", "score")]
    for job in jobs:
        client.wait(job)
    client.move_alias("judge", delta)
    return feedback, [decisions[0], refit.id, *jobs, feedback, delta, "judge"]


def requests_to(spec, tiny, feedback, ids):
    """Yield every route with every id, and each job that could read the feedback. Deletions come last."""
    options = {"score": {}, "decide": {}, "estimate": {}, "align": {"test": feedback}, "refit": {"feedback": feedback}}
    routes = [
        (method.upper(), re.sub(r"\{\w+\}", id_, path), {})
        for path, methods in spec["paths"].items()
        for method in methods
        for id_ in (ids if "{" in path else [""])
    ]
    routes += [
        ("POST", "/v1/jobs", {"type": kind, "model": tiny, "dataset": None if own else feedback, "options": own})
        for kind, own in options.items()
    ]
    random.Random(0).shuffle(routes)
    return sorted(routes, key=lambda route: route[0] == "DELETE")


def test_only_review_and_admin_keys_ever_see_logged_text(tmp_path, tiny):
    with (
        Service(tmp_path, "--model", tiny, decision_log=1, api_keys=KEYS) as service,
        Client(service.ready().url, "all") as client,
    ):
        feedback, ids = refit_on_marked_text(client, str(tiny))
        requests = requests_to(service.http.get("/openapi.json").json(), str(tiny), feedback, ids)

        def places_seen_by(key):
            for method, path, body in requests:
                sent = {"json": body} if method != "GET" else {}
                response = service.http.request(method, path, headers={"Authorization": f"Bearer {key}"}, **sent)
                assert response.status_code < 500
                assert key in ("review", "admin") or response.status_code != 202
                yield from [re.sub(r"-[0-9a-f]{24,}", "", path)] * (MARK in response.text)

        seen = {key: set(places_seen_by(key)) for key in ("decide", "jobs", "both", "review", "admin")}

    assert seen["decide"] == seen["jobs"] == seen["both"] == set()
    assert "/v1/decisions" in seen["review"]
    assert "/v1/jobs/job/content" in seen["admin"]
    assert "/metrics" not in seen["admin"]
    assert MARK not in service.log.read_text()
