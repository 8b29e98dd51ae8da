"""The options `columns` and `rows`, with the lines of flags that docs/data.md gives for other tools' exports."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasa import DataError, OptionError
from nasa.core.options import DataOptions, Reading
from nasa.data.dataset import Expected, dataset_for
from nasa.data.mapping import format_columns, parse_columns
from tests.nasa.data.test_doubts import JUDGED, QUESTIONS, REPLIES, labels, read, rows
from tests.nasa.data.test_readers import FORMS, delimited

HEADERS = ["Right, or not", "a,label=b", "x=y", "Is it\nright?", 'the "grade"', "a.b", "@", "Größe (cm)"]


@given(st.dictionaries(st.sampled_from(["question", "label"]), st.text('ab,="\n.\\ ').map(str.strip), min_size=1))
def test_any_name_is_written_so_that_it_is_read_back(mapping):
    assert parse_columns(format_columns(mapping)) == mapping


@pytest.mark.parametrize("form", ["comma", "semicolon", "xlsx", "jsonl", "parquet"])
@pytest.mark.parametrize("header", HEADERS)
def test_any_header_can_be_named_also_as_the_first(tmp_path, form, header):
    (path := tmp_path / "f").write_bytes(FORMS[form](rows(**{header: JUDGED}, question=QUESTIONS, label=[0])))
    assert labels(read(path, ["--columns", format_columns({"label": header})])) == JUDGED


def test_a_line_break_in_the_first_header_cell_needs_no_flag(tmp_path):
    (path := tmp_path / "f").write_text(delimited([["Item\nno.", "question", "label"], [7, "Is it?", "yes"]]))
    assert labels(read(path)) == [True]


@pytest.mark.parametrize("form", ["jsonl", "comma", "parquet"])
def test_expressions_reach_into_objects_and_cells_and_compute(tmp_path, form):
    data = rows(doc=rows(text=REPLIES, title=["T"]), score=[0.9, 0.2], response=["r"])
    (path := tmp_path / "f").write_bytes(FORMS[form](data))
    columns = (
        "question='Is it fine?',context=join(', ', [doc.title, doc.text]),label=to_number(score) > `0.5`,candidate="
    )
    dataset = read(path, ["--columns", columns])
    assert labels(dataset) == JUDGED
    assert (dataset.items[1].question, dataset.items[1].context) == ("Is it fine?", "T, A red cup")
    assert dataset.items[1].candidate is None


@pytest.mark.parametrize("form", ["jsonl", "comma"])
@pytest.mark.parametrize("test", ["stars == `5`", "stars > `3`", "grade == 'good'", "ok == `true`", "grade != 'bad'"])
def test_a_comparison_gives_no_label_for_a_missing_value_and_reads_a_tables_numbers(tmp_path, form, test):
    data = rows(question=["Is it?"], stars=[5, 1, None], grade=["good", "bad", None], ok=[True, False, None])
    (path := tmp_path / "f").write_bytes(FORMS[form](data))
    assert labels(read(path, ["--columns", f"label={test}"])) == [True, False, None, True]


def test_a_comparison_reads_a_decimal_comma_unless_it_may_part_thousands():
    flags = ["--columns", "label=sure > `0.5`"]
    assert labels(read(rows(question=["Is it?"], sure=["0,14", "0,650", "-1,5", "12,5"]), flags)) == [False, True] * 2
    with pytest.raises(DataError, match="1,234"):
        read(rows(question=["Is it?"], sure=["1,234"]), flags)


def test_a_layouts_own_field_can_be_mapped():
    flags = ["--template", '{"layout": "{Post}"}', "--columns", "post=data.text"]
    assert read({"data": {"text": "t"}}, flags).items[0].fields == (("Post", "t"),)


def test_a_context_beside_a_nested_question_is_not_passed_over():
    with pytest.raises(DataError, match=r"--columns question=data\.q,context=data\.context"):
        read({"data": {"q": "Is it?", "context": "It is."}}, "--columns question=data.q")


@pytest.mark.parametrize(
    ("flags", "error", "cause"),
    [
        (["--columns", "label=a["], DataError, "no valid JMESPath"),
        (["--columns", "label=a.c"], DataError, r'no column "a\.c".*found: question, a\.b'),
        (["--columns", "label=question > `1`"], DataError, "row 1: the expression.*could not convert"),
        (["--rows", '[?question!="x"]'], DataError, "finds no rows"),
        (["--columns", "label=nope(a)"], DataError, "Unknown function"),
        (["--rows", "a["], OptionError, "no JMESPath"),
        (["--rows", "b"], DataError, "--rows b finds no rows"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(flags, error, cause):
    with pytest.raises(error, match=cause):
        read({"question": "Is it?", "a": {"b": "2"}}, flags)


@pytest.mark.parametrize("form", ["jsonl", "array", "comma", "parquet", "yaml"])
def test_rows_filters_a_file_of_any_format(tmp_path, form):
    (path := tmp_path / "f").write_bytes(FORMS[form](rows(question=QUESTIONS, split=["a", "b"])))
    assert [item.question for item in read(path, ["--rows", "[?split=='b']"]).items] == QUESTIONS[1::2]


def test_a_file_like_a_deltas_own_is_read_as_that_was_and_another_is_not():
    expected = Expected(remembered=Reading(columns="question=Q,candidate=answer,label=G,id=n", labels="1=no,0=yes"))

    def first(row, **options):
        item = dataset_for(row, DataOptions(**options), expected=expected).items[0]
        return item.question, item.candidate, item.label

    assert first({"Q": "q", "answer": "a", "G": 1}) == ("q", "a", False)
    assert first({"Q": "q", "answer": "a"}) == ("q", "a", None)
    assert first({"Q": "q", "answer": "a", "label": 1}) == ("q", "a", True)
    assert first({"Q": "q", "answer": "a", "other": "o"}, columns="candidate=other,answer=") == ("q", "o", None)
    assert first({"question": "q", "label": 1}) == ("q", None, True)
    with pytest.raises(DataError, match='no column "answer" for the candidate'):
        first({"Q": "q"})


def label_studio(question, reply, right):
    def annotation(choice, **more):
        return {"was_cancelled": False, "result": [{"from_name": "correct", "value": {"choices": [choice]}}]} | more

    votes = [annotation("No", was_cancelled=True), annotation("Yes" if right else "No")] if right is not None else []
    return {"id": 1, "data": {"question": question, "reply": reply}, "annotations": votes}


def argilla(question, reply, right):
    responses = {"correct": [{"value": "yes" if right else "no", "user_id": "u"}]}
    status = "pending" if right is None else "completed"
    return {"fields": {"question": question, "reply": reply}, "responses": responses, "status": status}


def prodigy(question, reply, right):
    answer = {True: "accept", False: "reject", None: "ignore"}[right]
    return {"text": reply, "question": question, "label": "CORRECT", "answer": answer, "_task_hash": 1}


def langfuse(question, reply, right):
    output = {"role": "assistant", "content": [{"type": "text", "text": reply}]}
    scores = None if right is None else [int(right)]
    messages = [{"role": "user", "content": question}]
    return {"input": json.dumps(messages), "output": json.dumps(output) if right else reply, "correct": scores}


def langsmith(question, reply, right):
    return {"inputs": {"question": question, "reply": reply}, "outputs": {} if right is None else {"correct": right}}


def promptfoo(question, reply, right):
    reason = {True: 0, False: 1, None: 2}[right]
    prompt = {"raw": question, "label": "{{question}}"}
    row = {"vars": {"question": question}, "prompt": prompt, "response": {"output": reply}}
    return row | {"success": bool(right), "failureReason": reason}


def inspect(question, reply, right):
    scores = {"model_graded_qa": {"value": "C" if right else "I"}}
    row = {"id": 1, "input": question, "target": "t", "output": {"completion": reply}}
    return row | ({"error": {"message": "m"}} if right is None else {"scores": scores})


EXPORTS = {
    "Label Studio": (label_studio, json.dumps),
    "Argilla": (argilla, json.dumps),
    "Prodigy": (prodigy, lambda rows: FORMS["jsonl"](rows).decode()),
    "Langfuse": (langfuse, lambda rows: FORMS["comma"](rows).decode()),
    "LangSmith": (langsmith, json.dumps),
    "promptfoo": (promptfoo, lambda rows: json.dumps({"evalId": "e", "results": {"results": rows}})),
    "Inspect": (inspect, lambda rows: json.dumps({"version": 2, "eval": {}, "samples": rows})),
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_the_documented_flags_read_each_tools_export_without_its_unjudged_rows(tmp_path, tool):
    row, dump = EXPORTS[tool]
    (path := tmp_path / "f").write_text(dump([*map(row, QUESTIONS, REPLIES, JUDGED), row("Why?", "So.", None)]))
    manual = (Path(__file__).parents[3] / "docs/data.md").read_text()
    flags = re.search(rf"\*\*{tool}\*\*.*?```text\n(.*?)```", manual, re.DOTALL)[1].replace("\\\n", "")
    items = read(path, flags).items
    assert [(i.question, i.candidate, i.label) for i in items] == list(zip(QUESTIONS, REPLIES, JUDGED, strict=True))
