import json

import pytest

from tests.tiny import choice_rows, learnable_rows, write_rows

ODD = {"context": "zq " * 60, "question": "Why?", "candidate": "xx"}


@pytest.fixture
def noise(tmp_path):
    """Each question is labelled both ways, so nothing can rank the rows."""
    rows = [row | {"label": label} for row in learnable_rows(30) for label in (True, False)]
    return write_rows(tmp_path / "noise.jsonl", rows)


def test_auto_shows_its_table_and_its_delta_decides_and_is_exported(cli, tiny, tmp_path):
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
    assert "unlike the delta's training rows" in cli("decide", tiny, "--delta", out, "--data", asked).out
    refused = cli("export", out, "--format", "peft", "--out", tmp_path / "adapter")
    assert (refused.status, (tmp_path / "adapter").exists()) == (2, False)
    assert "Give --format merged or --format gguf" in " ".join(refused.err.split())
    assert "read-out folded in" in cli("export", out, "--data", data, "--limit", 4, "--out", tmp_path / "merged").out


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
    fields = ("out_of_domain", "abstain_reason")
    assert [[reply["answers"][0][name] for name in fields] for reply in (own, odd)] == [
        [False, None],
        [True, "out_of_domain"],
    ]
    assert (own["answers"][0]["decision"], own["warnings"]) == ("yes", [])
    assert "unlike the delta's training rows" in odd["warnings"][0]
    assert f'nasa_out_of_domain_total{{model="{delta}"}} 1.0' in service.http.get("/metrics").text
    failed = service.finished(service.submit("align", tiny, service.upload(noise), method="auto", dtype="float32"))
    assert (failed["status"], failed["error"]["type"]) == ("failed", "unusable_error")
    assert (failed["result"]["usable"], failed["delta"], failed["summary"]) == (False, None, None)
    assert "cannot be told from chance" in service.http.get(f"/v1/jobs/{failed['id']}/report").text


@pytest.mark.parametrize("method", ["auto", "readout", "calibrate", "joint", "paper"])
def test_every_method_refuses_chance_with_its_report_unless_asked_to_keep_it(cli, tiny, noise, tmp_path, method):
    out, html = tmp_path / "delta", tmp_path / "report.html"
    flags = ["align", tiny, "--data", noise, "--method", method, "--out", out, "--max-kl", 99, "--max-loss-rise", 99]
    flags += ["--heads", 1, "--epochs", 1]
    assert (cli(*flags, "--html", html).status, out.exists()) == (2, False)
    assert "against shuffled labels" in html.read_text()
    assert cli(*flags, "--keep-unusable", "--json").json["usable"] is False
    (warning, *_) = cli("decide", tiny, "--delta", out, "--data", noise, "--json").json["warnings"]
    assert "could not be told from chance" in warning


def test_a_refusal_on_a_server_prints_the_report_too(cli, service, tiny, noise, tmp_path):
    done = cli("align", tiny, "--data", noise, "--out", tmp_path / "delta", "--json", "--server", service.url)
    assert (done.status, json.loads(done.out)["usable"], (tmp_path / "delta").exists()) == (2, False, False)
    assert "--keep-unusable" in done.err


@pytest.mark.parametrize("kind", ["predicate", "choice"])
def test_a_policy_is_changed_with_no_rows_here_and_on_a_server(cli, service, tiny, tmp_path, kind):
    rows = learnable_rows(60) if kind == "predicate" else choice_rows(60)
    data, first, second = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "first", tmp_path / "second"
    assert cli("align", tiny, "--data", data, "--type", kind, "--out", first).status == 0
    revise = ["align", tiny, "--delta", first, "--out-of-domain", "base", "--out", second, "--json"]
    assert cli(*revise, "--server", service.url).json == cli(*revise).json
    odd = write_rows(tmp_path / "odd.jsonl", [rows[0] | ODD])
    before, after = (
        cli("decide", tiny, "--delta", delta, "--data", odd, "--type", kind, "--json").json["answers"][0]
        for delta in (first, second)
    )
    assert (before["abstain_reason"], after["abstain_reason"], after["answered_by"]) == ("out_of_domain", None, "base")
