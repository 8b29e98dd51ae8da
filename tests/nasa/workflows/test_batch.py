import csv
import errno
import json

import pyarrow
import pytest
from pyarrow import parquet

import nasa
from nasa.prompting.prompts import Prompt
from nasa.workflows.batch import Journal
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import choice_rows, labelled_rows, write_rows

FORMULAS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =HYPERLINK(1)"]


def read(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(newline="") as file:
        return list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file))


@pytest.mark.parametrize("source", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_the_users_columns_and_rows_come_back_with_the_answers(model, tmp_path, source, ending):
    rows = [{"note": f'é, "{n}"', **row, "decision": "mine"} for n, row in enumerate(labelled_rows(5)[::-1])]
    rows[2]["label"], file, out = "maybe", tmp_path / f"in.{source}", tmp_path / f"out.{ending}"
    if source == "csv":
        with file.open("w", newline="") as text:
            csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    else:
        write_rows(file, rows) if source == "jsonl" else parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    result, written = model.decide(file, out=out, labels="maybe=skip"), read(out)
    assert [dict(list(row.items())[:5]) for row in written] == rows
    expected = model.decide(file, labels="maybe=skip").answers
    assert not written.pop(2).get("nasa_decision")
    assert [row["nasa_decision"] for row in written] == [one.decision for one in expected]
    assert [float(row["probability"]) for row in written] == pytest.approx([one.probability for one in expected])
    assert (sum(result.file.answers.values()), {path.name for path in tmp_path.iterdir()}) == (4, {file.name, out.name})


def test_a_csv_with_semicolons_is_answered_with_semicolons_and_can_be_answered_again(model, tmp_path):
    (file := tmp_path / "in.csv").write_text('question;note\nIs it, then?;"a;b"\nIs it not?;1,5\n')
    model.decide(file, out=(out := tmp_path / "out.csv"))
    model.decide(out, out=(again := tmp_path / "again.csv"))
    with again.open(newline="", encoding="utf-8-sig") as text:
        rows = list(csv.DictReader(text, delimiter=";"))
    assert [(row["question"], row["note"]) for row in rows] == [("Is it, then?", "a;b"), ("Is it not?", "1,5")]
    assert all(row["decision"] == row["nasa_decision"] for row in rows)


@pytest.mark.parametrize(
    ("header", "start"),
    [("question,note", "question,"), ("\ufeffquestion,note", "\ufeffquestion,"), ("question;note", "\ufeffquestion;")],
)
def test_a_spreadsheets_file_is_answered_with_one_byte_order_mark(model, tmp_path, header, start):
    (file := tmp_path / "in.csv").write_text(f"{header}\nIs it?{start[-1]}Größe\n", encoding="utf-8")
    model.decide(file, out=(out := tmp_path / "out.csv"))
    assert out.read_text(encoding="utf-8").startswith(start)


def test_a_formula_stays_text_in_csv_and_as_it_was_elsewhere(model, tmp_path):
    rows = [
        {"question": "Is it?", "=head": text, "n": -1.5, "mixed": [n] if n else "a"} for n, text in enumerate(FORMULAS)
    ]
    for name in ("out.csv", "out.parquet"):
        model.decide(rows, out=tmp_path / name)
    assert [(row["'=head"], row["n"]) for row in read(tmp_path / "out.csv")] == [
        (f"'{text}", "-1.5") for text in FORMULAS
    ]
    assert [(row["=head"], row["mixed"]) for row in read(tmp_path / "out.parquet")][:2] == [
        ("=1+1", "a"),
        ("+cmd", "[1]"),
    ]


def test_an_index_column_a_limit_qa_rows_and_choices(model, tmp_path):
    (file := tmp_path / "in.csv").write_text(
        ",question,answer\n" + "".join(f"{n},What is {n} and 1?,{n + 1}\n" for n in range(6))
    )
    model.decide(file, out=(out := tmp_path / "out.csv"), limit=2)
    assert [(row[""], row["candidate"] == row["answer"]) for row in read(out)] in [
        [("0", first), ("0", not first), ("1", second), ("1", not second)] for first in (0, 1) for second in (0, 1)
    ]
    model.decide(rows := choice_rows(2), type="choice", out=(out := tmp_path / "out.parquet"))
    assert [row["choice"] for row in read(out)] == [one.choice for one in model.decide(rows, type="choice").answers]


def test_a_run_that_is_cut_off_goes_on_where_it_stopped(tmp_path):
    backend, out, rows = SyntheticBackend(), tmp_path / "out.jsonl", synthetic_rows(2500)
    model, file = nasa.Model(backend), write_rows(tmp_path / "in.jsonl", rows)

    def cut_off():
        def stop(stage, done, total):
            if done > 1500:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            model.decide(file, out=out, progress=stop)
        with (tmp_path / ".out.jsonl.journal").open("a") as journal:
            journal.write('{"key": "cut sh')
        backend.passes.clear()

    cut_off()
    assert not out.exists()
    resumed = model.decide(file, out=out).file.resumed
    assert (resumed >= 1000, sum(size for size, _ in backend.passes)) == (True, 2500 - resumed)
    assert [row["logit"] for row in read(out)] == [one.logit for one in model.decide(file).answers]
    cut_off()
    write_rows(file, [*rows[:7], {"question": "a changed True"}, *rows[8:]])
    assert model.decide(file, out=out).file.resumed == 7


def test_a_bad_row_or_name_is_refused_before_any_work(tmp_path):
    model = nasa.Model(backend := SyntheticBackend())
    with pytest.raises(nasa.DataError, match="line 1501"):
        model.decide(
            write_rows(tmp_path / "in.jsonl", [*synthetic_rows(1500), {"question": ""}]), out=tmp_path / "out.csv"
        )
    with pytest.raises(nasa.OptionError, match="End its name"):
        model.decide(synthetic_rows(1), out=tmp_path / "out.txt")
    assert not backend.passes


@pytest.mark.parametrize("stage", ["Deciding", "Writing the file"])
def test_an_input_that_changes_during_the_run_stops_it(tmp_path, stage):
    rows, out = synthetic_rows(200), tmp_path / "out.jsonl"
    file = write_rows(tmp_path / "in.jsonl", rows)
    out.write_text("older")
    with pytest.raises(nasa.DataError, match="changed while it was being read"):
        nasa.Model(SyntheticBackend()).decide(
            file, out=out, progress=lambda at, *_: at == stage and write_rows(file, rows[::-1])
        )
    assert out.read_text() == "older"


def test_a_resume_takes_no_answer_to_another_prompt(tmp_path):
    def stop(stage, done, total):
        if stage == "Writing the file":
            raise KeyboardInterrupt

    backend, out, rows = SyntheticBackend(), tmp_path / "out.csv", synthetic_rows(9)
    with pytest.raises(KeyboardInterrupt):
        nasa.Model(backend).decide(rows, out=out, progress=stop)
    backend.encode = lambda items: [Prompt(item.id, item.question, input_ids=(7,)) for item in items]
    assert nasa.Model(backend).decide(rows, out=out).file.resumed == 0


def test_a_full_disk_is_one_line(tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Journal, "add", fill)
    with pytest.raises(nasa.OptionError, match=r"Cannot write .*out\.csv: No space left"):
        nasa.Model(SyntheticBackend()).decide(synthetic_rows(9), out=tmp_path / "out.csv")


@pytest.mark.parametrize("verb", ["decide", "align"])
def test_the_output_may_not_be_the_data_and_keeps_its_mode(tmp_path, verb):
    run, file = getattr(nasa.Model(SyntheticBackend()), verb), write_rows(tmp_path / "in.jsonl", synthetic_rows(80))
    (tmp_path / "link.jsonl").hardlink_to(file)
    with pytest.raises(nasa.OptionError, match="name the same file"):
        run([file], out=tmp_path / "link.jsonl")
    (out := tmp_path / "out.jsonl").touch(0o600)
    run(file, out=out)
    assert (out.stat().st_mode & 0o777, out.stat().st_size > 0) == (0o600, True)
