import json

import pytest

import nasa
from tests.processes import nasa as command
from tests.tiny import write_rows

GOLD = [True] * 20 + [False] * 20
SAID = ["PASS"] * 14 + ["fail"] * 5 + [""] + ["No, it is wrong."] * 18 + ["Hmm, no... wait. Final answer: Yes"] * 2
ROWS = [{"human": gold, "label": said} for gold, said in zip(GOLD, SAID, strict=True)]


@pytest.fixture
def file(tmp_path):
    lines = [f'{row},{gold},"{said}"' for row, (gold, said) in enumerate(zip(GOLD, SAID, strict=True))]
    (tmp_path / "judged.csv").write_text("\n".join(["id,human,GPT verdict", *lines]))
    return tmp_path / "judged.csv"


def test_saved_answers_are_scored_with_no_model_and_no_text(cli, file, service):
    flags = ["score", "--verdicts", "GPT verdict", "--data", file, "--json"]
    report = cli(*flags).json
    metrics = report["metrics"]
    assert (metrics["false_reject_rate"], metrics["false_accept_rate"]) == (5 / 19, 2 / 20)
    assert (metrics["bias"], metrics["auroc"], metrics["ece"]) == (pytest.approx(18 / 20 - 14 / 19), None, None)
    assert any("On 1 items" in one for one in report["warnings"])
    assert cli(*flags, "--server", service.url).json["metrics"] == metrics
    assert nasa.load(verdicts="label").score(ROWS).metrics.bias == metrics["bias"]


def test_they_need_no_torch(file, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    run = command("score", "--verdicts", "GPT verdict", "--data", file, cold=True)
    assert (run.returncode, " torch\n" in run.stderr, " numpy\n" in run.stderr) == (0, False, True)


def test_the_gate_and_the_estimate_take_them(cli, file, tmp_path):
    flags = ["--verdicts", "GPT verdict", "--data", file]
    limits = [("--max-bias", 0.6), ("--min-accuracy", 0.99), ("--min-auroc", 0.5)]
    assert [cli("gate", *flags, *limit).status for limit in limits] == [0, 1, 2]
    (baseline := tmp_path / "baseline.json").write_text(json.dumps(cli("score", *flags, "--json").json))
    assert cli("gate", *flags, "--baseline", baseline, "--max-bias-increase", 0.2).status == 0

    rows = write_rows(tmp_path / "more.jsonl", ROWS + [{"label": row["label"]} for row in ROWS] * 5)
    estimate = cli("estimate", "--verdicts", "label", "--data", rows, "--json").json
    assert (estimate["raw"], estimate["low"] < 0.5 < estimate["high"]) == (16 / 39, True)


def test_what_cannot_be_read_is_refused(cli, file, tiny, tmp_path):
    numbers = write_rows(tmp_path / "numbers.jsonl", [{"human": gold, "p": 0.3 + 0.4 * gold} for gold in GOLD])
    for flags, words in [
        (["--verdicts", "gpt4", "--data", file], "gpt4"),
        ([tiny, "--verdicts", "human", "--data", file], "not both"),
        (["--verdicts", "human"], "Give the file"),
        (["--verdicts", "human", "--data", file, "--reason", 5], "no model runs"),
        (["--verdicts", "p", "--data", numbers], "--labels"),
    ]:
        run = cli("score", *flags)
        assert (run.status, words in run.err) == (2, True), run.err
    untidy = [{"human": True, "p": cell} for cell in ("N/A", "nan")]
    write_rows(numbers, [{"human": gold, "p": 0.3 + 0.4 * gold} for gold in GOLD] + untidy)
    assert cli("score", "--verdicts", "p > `0.5`", "--data", numbers, "--json").json["metrics"]["accuracy"] == 1


@pytest.mark.parametrize("others", [("answer", "Human label"), ("judge_b",), ("label", "annotator")])
def test_no_column_is_taken_for_the_truth_on_a_guess(others):
    rows = [{"said": gold} | dict.fromkeys(others, ("no", "yes")[gold]) for gold in GOLD]
    with pytest.raises(nasa.DataError, match="not plain which column is the truth"):
        nasa.gate(data=rows, verdicts="said", min_accuracy=0.9)
    assert nasa.gate(data=rows, verdicts="said", min_accuracy=0.9, columns={"label": others[-1]}).passed


def test_a_verdict_is_read_only_where_it_is_plain():
    cells = {
        "GRADE: INCORRECT": "no",
        "The answer is correct.": "yes",
        "It is impossible for it to be true.": "abstain",
    }
    cells |= {"Error: rate limit, retry=true": "abstain", "5": "yes", "1": "abstain"}
    answers = nasa.load(verdicts="said").decide([{"said": cell} for cell in cells], labels="5=yes,2=no").answers
    assert [one.decision for one in answers] == list(cells.values())
