import json

import pytest

from tests.tiny import learnable_rows, write_rows

ODD = {"context": "zq " * 60, "question": "Why?", "candidate": "xx"}


@pytest.fixture
def noise(tmp_path):
    """Each question is labelled both ways, so nothing can rank the rows."""
    rows = [row | {"label": label} for row in learnable_rows(30) for label in (True, False)]
    return write_rows(tmp_path / "noise.jsonl", rows)


def test_auto_shows_its_table_and_its_delta_decides_but_is_not_exported(cli, tiny, tmp_path):
    rows = learnable_rows(70)
    data = write_rows(tmp_path / "rows.jsonl", rows[:60] + [{"question": row["question"]} for row in rows[60:]])
    out, html = tmp_path / "delta", tmp_path / "report.html"
    shown = cli("align", tiny, "--data", data, "--method", "auto", "--out", out, "--html", html).out
    for text in (
        "joint+readout",
        "The method is readout",
        "The read-out beat a fitted threshold",
        rows[60]["question"],
    ):
        assert (text in shown, text in html.read_text()) == (True, True), text
    asked = write_rows(tmp_path / "asked.jsonl", [rows[0], ODD])
    assert "answered by the base" in cli("decide", tiny, "--delta", out, "--data", asked).out
    refused = cli("export", out, "--out", tmp_path / "adapter")
    assert (refused.status, (tmp_path / "adapter").exists()) == (2, False)
    assert "can be exported: joint, paper, calibrate" in " ".join(refused.err.split())


def test_at_chance_auto_prints_its_report_exits_2_and_leaves_an_older_file(cli, tiny, noise, tmp_path):
    (out := tmp_path / "delta").write_text("older")
    done = cli("align", tiny, "--data", noise, "--method", "auto", "--out", out, "--json")
    assert (done.status, json.loads(done.out)["usable"], out.read_text()) == (2, False, "older")
    assert "cannot be told from chance" in " ".join(done.err.split())


def test_a_job_fits_a_read_out_that_is_served_with_its_flags_counted(service, tiny, noise, tmp_path):
    dataset = service.upload(write_rows(tmp_path / "rows.jsonl", learnable_rows(60)))
    job = service.finished(service.submit("align", tiny, dataset, method="auto", dtype="float32"))
    delta = job["result"]["delta"]
    assert "The method is readout" in service.http.get(f"/v1/jobs/{job['id']}/report").text

    def ask(instructions, context=""):
        questions = [{"type": "predicate", "instructions": instructions}]
        return service.http.post(
            "/v1/decisions", json={"model": delta, "input": context, "questions": questions}
        ).json()

    own, odd = ask("Is 4 larger"), ask(ODD["question"], ODD["context"])
    fields = ("out_of_domain", "answered_by")
    assert [[reply["answers"][0][name] for name in fields] for reply in (own, odd)] == [
        [False, "delta"],
        [True, "base"],
    ]
    assert (own["answers"][0]["decision"], own["warnings"]) == ("yes", [])
    assert "unlike the delta's training rows" in odd["warnings"][0]
    assert f'nasa_out_of_domain_total{{model="{delta}"}} 1.0' in service.http.get("/metrics").text
    failed = service.finished(service.submit("align", tiny, service.upload(noise), method="auto", dtype="float32"))
    assert (failed["status"], failed["error"]["type"]) == ("failed", "unusable_error")
