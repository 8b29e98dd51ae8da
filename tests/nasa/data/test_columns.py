import pytest

from nasa import DataError, Item, OptionError
from nasa.data.dataset import load_dataset


@pytest.mark.parametrize(
    ("row", "item"),
    [
        ({"question": "q", "title": "t", "answer": True, "passage": "p"}, Item("q", "p", label=True, id=1)),
        ({"question": "q", "passage": "p", "idx": 4, "label": 0}, Item("q", "p", label=False, id=4)),
        ({"qid": "a", "term": "t", "question": "q", "answer": False, "facts": ["f"]}, Item("q", label=False, id="a")),
        ({"ex_id": "a", "sentence": "s", "explanation": "e", "label": "true"}, Item("s", label=True, id="a")),
        ({"Claim": "c", "Target": "N"}, Item("c", label=False, id=1)),
        ({"statement": "s", "candidate": "c", "answer": "1.0"}, Item("s", candidate="c", label=True, id=1)),
        ({"question": "q", "answer": "yes", "ground truth": "no"}, Item("q", label=False, id=1)),
        ({"question": "q", "answer": "no", "is_correct": True}, Item("q", candidate="no", label=True, id=1)),
        ({"question": "q", "answer": "0,00"}, Item("q", label=False, id=1)),
    ],
    ids=["BoolQ", "SuperGLUE", "StrategyQA", "CREAK", "target", "answer", "a log", "a judged log", "decimal comma"],
)
def test_common_names_are_recognised(row, item):
    assert load_dataset(row).items == (item,)


def test_a_target_that_is_no_label_is_a_short_answer():
    assert [item.label for item in load_dataset([{"question": "2 + 2?", "target": "4"}]).items] == [True, False]


@pytest.mark.parametrize(
    "choices", ['["iron", "salt"]', "['iron', 'salt']", "['iron' 'salt']", {"text": ["iron", "salt"]}]
)
def test_choices_are_read_from_a_cell(choices):
    dataset = load_dataset([{"question": f"q{index}", "choices": choices, "answer": index} for index in (1, 0)])
    assert [item.candidate for item in dataset.items] == ["salt", "iron", "iron", "salt"]


@pytest.mark.parametrize(
    "columns", ["question=ask.text,label=Right, or not", "Question = ask.text, label=right,  OR not"]
)
def test_other_columns_are_mapped_and_the_mapping_is_shown(columns):
    dataset = load_dataset({"ask": {"text": "q"}, "Right, or not": "y", "label": "spam"}, columns=columns)
    assert (dataset.items[0].question, dataset.items[0].label) == ("q", True)
    assert "question=ask.text, label=Right, or not" in dataset.notes[0]


@pytest.mark.parametrize("columns", ["text", "colour=red", "label=a,label=b"])
def test_a_bad_mapping_is_refused(columns):
    with pytest.raises(OptionError, match="FIELD=COLUMN"):
        load_dataset({"question": "q"}, columns=columns)


def test_what_is_ambiguous_is_refused_until_it_is_mapped():
    with pytest.raises(DataError, match='"claim" and "statement" could both be the question'):
        load_dataset({"claim": "a", "statement": "b"})
    with pytest.raises(DataError, match=r'no column "glod".*found: question, gold'):
        load_dataset({"question": "a", "gold": 1}, columns="label=glod")
    rows = [{"question": f"{row}?", "answer": "maybe" if row == 7 else "yes"} for row in range(20)]
    with pytest.raises(DataError, match=r'row 8: "answer" must be yes or no.*--columns answer=answer'):
        load_dataset(rows)
    assert load_dataset([{"question": "Is it?", "answer": "yes"}], columns="answer=answer").items[1].candidate == "no"


def test_duplicates_with_opposite_labels_are_reported_and_kept():
    dataset = load_dataset(
        [{"question": text, "label": label} for text, label in [("Is it?", 1), ("b", 0), ("is  IT", 0), ("b", 0)]]
    )
    assert dataset.rows == 4
    assert dataset.warnings == ("Duplicates with opposite labels (1), all of which are kept: 1 and 3.",)


def test_a_mapped_column_may_be_missing_from_some_rows_but_not_from_all():
    rows = [{"question": "a"}, {"question": "b", "request": {"doc": "d"}, "\ud83d": 1}]
    dataset = load_dataset(rows, columns="context=request.doc")
    assert [item.context for item in dataset.items] == [None, "d"]
    assert dataset.notes[-1].endswith("not used: \\ud83d.")
    with pytest.raises(DataError, match=r'no column "request\.docs"'):
        load_dataset(rows, columns="context=request.docs")


@pytest.mark.parametrize(
    "columns",
    [
        {"decision": ["yes", "no"], "probability": [0.9, 0.2]},
        {"Unsafe?": ["safe", "unsafe"], "Reviewed": ["yes", "no"]},
    ],
)
def test_a_trimmed_output_or_a_column_beside_another_verdict_is_no_label(columns):
    rows = [{"question": f"Is it {n}?"} | {name: cells[n % 2] for name, cells in columns.items()} for n in range(6)]
    assert {item.label for item in load_dataset(rows).items} == {None}


def test_a_users_decision_in_another_case_is_the_label_and_our_own_is_not():
    sides = [("yes", "no"), ("no", "yes")]
    rows = [{"question": theirs, "Decision": theirs, "decision": ours, "probability": 0.5} for theirs, ours in sides]
    assert [item.label for item in load_dataset(rows).items] == [True, False]
