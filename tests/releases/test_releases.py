"""Today's code opens all that each recorded release stored."""

import time
from contextlib import closing
from pathlib import Path

import pytest

import nasa
from nasa.client import Client
from tests.releases import usage
from tests.releases.base_model import MODEL
from tests.releases.usage import ALIAS, FLOAT32, ROWS, read_json
from worker.backup import restore
from worker.settings import Settings
from worker.store import Store

STARTED = time.time()


def assert_contains(found, recorded, path="$"):
    """Assert that JSON has every recorded value, with numbers within 1e-4. It may have more keys."""
    if isinstance(recorded, dict):
        assert not recorded.keys() - found.keys(), path
        for key, value in recorded.items():
            assert_contains(found[key], value, f"{path}.{key}")
    elif isinstance(recorded, list | tuple):
        assert len(found) == len(recorded), path
        for index, value in enumerate(recorded):
            assert_contains(found[index], value, f"{path}[{index}]")
    else:
        assert found == (pytest.approx(recorded, abs=1e-4) if isinstance(recorded, float) else recorded), path


def without_warnings(document):
    """Drop the warnings, whose wording is not promised."""
    return {key: value for key, value in document.items() if key != "warnings"}


def recorded_file(name):
    if not Path(name).exists():
        pytest.skip(f"This release could not write {name}.")
    return name


def test_a_release_is_recorded():
    assert usage.RELEASES


@pytest.mark.parametrize("found", [{}, {"a": []}, {"a": [0.5002]}, {"a": [None]}, {"a": [0.5, 0.5]}])
def test_a_lost_or_changed_value_is_noticed(found):
    assert_contains({"a": [0.50005], "added": 1}, {"a": [0.5]})
    with pytest.raises(AssertionError):
        assert_contains(found, {"a": [0.5]})


def test_the_base_model_has_the_recorded_fingerprint(model):
    assert model.fingerprint == read_json("score.json")["fingerprint"]


@pytest.mark.parametrize("name", ["delta", "budget"])
def test_a_delta_gives_the_recorded_answers(model, name):
    assert_contains(usage.decide(model, f"{name}.safetensors"), without_warnings(read_json(f"{name}-answers.json")))


@pytest.mark.parametrize("name", usage.VERIFIERS)
def test_a_verifier_gives_the_recorded_answers_wherever_it_answered_itself(model, name):
    recorded = read_json(recorded_file(f"{name}-answers.json"))
    found = usage.ask_verifier(model, name)
    assert found["delta"] == recorded["delta"]
    assert {answer["out_of_domain"] for answer in recorded["answers"]} == {True, False}
    for new, old in zip(found["answers"], recorded["answers"], strict=True):
        if old["answered_by"] == "delta":
            assert_contains(new, old)
        else:
            assert (new["abstain_reason"], new["answered_by"]) == ("out_of_domain", "delta")


@pytest.mark.parametrize(("name", "kind"), [("readout", "predicate"), ("choice", "choice")])
def test_a_verifiers_score_is_a_baseline_for_the_gate(release, name, kind):
    baseline = recorded_file(f"{name}-score.json")
    line = f"gate {MODEL} --delta {name}.safetensors --data new-{kind}.jsonl --type {kind} --baseline {baseline}"
    report = usage.run_json(
        f"{line} --max-accuracy-drop 1" + " --max-bias-increase 1 --max-auroc-drop 1" * (kind == "predicate")
    )
    assert report["passed"]
    assert_contains(report["baseline"]["metrics"], read_json(baseline)["metrics"])


def test_a_backup_restores_its_rows_and_files(release, tmp_path):
    settings = Settings(home=tmp_path / "restored")
    contents = restore(recorded_file("backup.zip"), settings)
    responses = read_json("home.json")["responses"]
    assert contents.rows["decisions"] == len(responses["/v1/decisions"]["data"]) > 0
    with closing(Store(settings)) as store:
        for delta in responses["/v1/deltas"]["data"]:
            assert store.deltas.fetch(delta["id"], tmp_path).stat().st_size == delta["bytes"]
        assert [decision.label for decision in store.decisions.labelled("choice")] == ["few"]


def test_the_recorded_answers_depend_on_the_tuning_and_the_budget(model):
    base, tuned = usage.decide(model, None)["answers"], read_json("delta-answers.json")["answers"]
    assert max(abs(old["logit"] - new["logit"]) for old, new in zip(base, tuned, strict=True)) > 0.01
    assert {answer["decision"] for answer in read_json("budget-answers.json")["answers"]} == {"yes", "no", "abstain"}


def test_a_delta_still_knows_the_rows_that_it_was_made_from(release):
    with pytest.raises(nasa.DataError, match="made from"):
        nasa.load(MODEL, "delta.safetensors", dtype="float32").evaluate(ROWS, limit=2)


def test_a_score_report_is_a_baseline_for_the_gate(release):
    recorded = read_json("score.json")
    report = usage.run_json(f"gate {MODEL} --data {ROWS} --limit 24 --baseline score.json {FLOAT32}")
    assert report["passed"]
    assert_contains(report["baseline"], {key: recorded[key] for key in ("model", "delta", "metrics", "head_nas")})
    assert_contains(report["head_nas"], recorded["head_nas"])


@pytest.mark.parametrize("method", usage.METHODS)
def test_tuning_resumes_from_a_journal(model, method):
    def run(journal):
        calls, options = [], usage.METHODS[method]
        report = usage.align(
            model, "resumed.safetensors", journal=journal, progress=lambda *_: calls.append(1), **options
        )
        return [step.loss for step in report.steps], len(calls)

    fresh_losses, fresh_work = run(f"fresh-{method}.safetensors")
    losses, work = run(f"journal-{method}.safetensors")
    assert work < fresh_work, "Tuning started over."
    assert losses == pytest.approx(fresh_losses, abs=1e-3)


def test_an_export_has_all_of_the_recorded_nasa_json(release):
    usage.run_command(f"export budget.safetensors --data {ROWS} --limit 2 --out export-again {FLOAT32}")
    assert_contains(read_json("export-again/nasa.json"), read_json("export/nasa.json") | {"format_version": 2})


def test_an_export_with_a_layout_has_all_of_the_recorded_nasa_json(release):
    delta = recorded_file("layout.safetensors")
    usage.run_command(f"export {delta} --data {ROWS} --limit 2 --out layout-again {FLOAT32}")
    recorded = read_json("export-layout/nasa.json")
    recorded["example"] |= {"context": None, "candidate": None}  # the release gave texts that its prompt did not hold
    assert_contains(read_json("layout-again/nasa.json"), recorded)


def test_a_study_keeps_its_experiments_when_another_is_added(release):
    recorded = read_json("study/study.json")
    report = usage.run_json(f"{usage.STUDY} --only overlap --out study")
    assert report["experiments"].pop()["name"] == "overlap"
    assert_contains(report, {key: recorded[key] for key in ("experiments", "datasets", "options", "template")})


def test_the_builtin_set_has_the_same_items(model):
    assert usage.builtin_set_hashes(model) == read_json("builtin-set.json")


def test_the_database_has_its_dataset_deltas_finished_job_and_alias(service):
    recorded = read_json("home.json")
    for route, response in recorded["responses"].items():
        assert_contains(service.http.get(route).raise_for_status().json(), response, route)
    for job, events in recorded["events"].items():
        assert_contains(service.events(job), events)


def test_each_stored_result_still_has_its_report(service):
    for job in (route for route in read_json("home.json")["responses"] if route.startswith("/v1/jobs/")):
        assert "<h1" in service.http.get(f"{job}/report").raise_for_status().text


def test_stored_deltas_download_byte_for_byte(service):
    with Client(service.url) as client:
        for name in ("delta", "budget"):
            client.download_delta(read_json(f"{name}-answers.json")["delta"], "download.safetensors")
            assert Path("download.safetensors").read_bytes() == Path(f"{name}.safetensors").read_bytes()


def test_a_queued_job_runs_on_its_stored_dataset_and_delta(service):
    job = service.finished(read_json("home.json")["queued_job"])
    assert job["status"] == "succeeded", job["error"]
    assert job["finished_at"] > STARTED
    assert_contains(job["result"], without_warnings(read_json("budget-answers.json")))


def test_an_alias_rolls_back_through_its_stored_history(service):
    """This moves the alias, so it comes after the tests that read it."""
    with Client(service.url) as client:
        assert client.roll_back(ALIAS).target == read_json("delta-answers.json")["delta"]
