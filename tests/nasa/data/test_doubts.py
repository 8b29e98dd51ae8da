"""Files that can be read in several ways. Each stops, and every set of flags that its message shows is run."""

import json
import re
import shlex
from pathlib import Path

import pytest

from nasa import DataError, NasaError, OptionError
from nasa.core.options import DataOptions, LoadOptions
from nasa.schemas.decisions import DecisionRequest, input_text
from nasa.workflows.source import ModelSource
from tests.nasa.data.test_readers import FORMS, workbook

CASES = Path(__file__).parents[4] / "shared/cases"
QUESTIONS = ["Who rang?", "What fell?", "Where is Tom?", "When is tea?"]
REPLIES = ["Ann did it", "A red cup", "In the shed", "At half four"]
JUDGED = [True, False, True, False]


def read(data, flags=""):
    words = shlex.split(flags) if isinstance(flags, str) else flags
    options = {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}
    return ModelSource("", None, options.pop("template", None), LoadOptions()).dataset(data, DataOptions(**options))


def readings(data, flags=""):
    """Return the datasets that the suggestions lead to, in their order. A suggestion that leads nowhere raises."""
    words = shlex.split(flags) if isinstance(flags, str) else flags
    try:
        return [read(data, words)]
    except DataError as error:
        if not (shown := re.findall(r"^  If .*?: (--.*)$", str(error), re.MULTILINE)):
            raise
    return [dataset for more in shown for dataset in readings(data, [*words, *shlex.split(more)])]


def rows(**columns):
    return [{name: cells[n % len(cells)] for name, cells in columns.items()} for n in range(4)]


def labels(dataset):
    return [item.label for item in dataset.items]


def shown(item):
    return " ".join(filter(None, (item.question, item.context, item.candidate, *dict(item.fields).values())))


@pytest.mark.parametrize("form", ["jsonl", "comma", "xlsx", "parquet", "yaml"])
@pytest.mark.parametrize(
    ("column", "grades"),
    [
        ("human_grade", ["pass", "fail"]),
        ("Faithful_Label", ["[[Yes]]", "[[No]]"]),
        ("Urteil", ["gut", "schlecht"]),
        ("label", [1, 0]),
        ("stars", [5, 1, 4, 1]),
    ],
)
def test_a_graded_answer_is_never_taken_as_the_truth(tmp_path, form, column, grades):
    (path := tmp_path / "f").write_bytes(FORMS[form](rows(question=QUESTIONS, answer=REPLIES, **{column: grades})))
    with pytest.raises(DataError, match=f"--columns candidate=answer,label={column}"):
        read(path)
    judged = readings(path)[0]
    assert (labels(judged), [item.candidate for item in judged.items]) == (JUDGED, REPLIES)


def test_qa_rows_beside_plain_metadata_or_on_request_become_pairs():
    plain = rows(question=QUESTIONS, answer=REPLIES, category=["a", "b"], level=["easy", "hard"], id=[0, 1, 2, 3])
    assert labels(read(plain)) == [True, False] * 4
    assert labels(read(rows(question=QUESTIONS, answer=REPLIES, ok=[1, 0]), "--columns answer=answer")) == JUDGED * 2


@pytest.mark.parametrize(
    "columns",
    [
        {"question": QUESTIONS, "bot_text": REPLIES, "label": JUDGED},
        {"question": QUESTIONS, "gpt4_reply": REPLIES, "label": JUDGED},
        {"question": QUESTIONS, "response": [{"output": text} for text in REPLIES], "label": JUDGED},
        {"question": QUESTIONS, "answer": ["Bo", "Ice", "Out", "Six"], "response": REPLIES, "passed": JUDGED},
        {"question": QUESTIONS, "response_a": REPLIES, "response_b": ["I cannot say."], "label": ["A>B", "B>A"]},
        {"question": QUESTIONS, "instruction": REPLIES, "label": JUDGED},
        {"question": QUESTIONS, "context": ["A note."], "instruction": REPLIES, "label": JUDGED},
        {"source": QUESTIONS, "reply": REPLIES, "grade": ["Fine", "Bad"]},
        {"input": [json.dumps({"question": q}) for q in QUESTIONS], "output": REPLIES, "label": JUDGED},
        {"data": rows(question=QUESTIONS, response=REPLIES), "correct": JUDGED},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_a_text_that_may_be_judged_is_not_dropped_and_the_first_suggestion_shows_it(columns):
    with pytest.raises(DataError):
        read(rows(**columns))
    dataset = readings(rows(**columns))[0]
    assert labels(dataset) == JUDGED
    assert all(
        q in shown(item) and r in shown(item) for item, q, r in zip(dataset.items, QUESTIONS, REPLIES, strict=True)
    )


def test_no_suggestion_hides_a_reply_that_the_labels_compare():
    data = rows(question=QUESTIONS, response_a=REPLIES, response_b=["I cannot say."], label=["A>B", "B>A"])
    assert all("I cannot say." in shown(dataset.items[0]) for dataset in readings(data))


def test_no_suggestion_gives_the_label_away():
    data = rows(question=QUESTIONS, answer=["Ann", None, "Out", None], answerable=JUDGED)
    assert readings(data)[0].items == read(data, "--columns label=answerable").items
    assert [(item.label, item.candidate) for item in readings(data)[0].items] == [(one, None) for one in JUDGED]
    explained = read(rows(question=["Is it?", "Is it so?"], label=JUDGED, explanation=REPLIES))
    assert explained.warnings == ()


@pytest.mark.parametrize("values", [["BILLING"], REPLIES])
def test_no_labels_are_suggested_for_one_value_or_for_free_text(values):
    with pytest.raises(DataError) as caught:
        read(rows(question=["Is it?"], label=values))
    assert not re.search(r"--labels \S+=", str(caught.value))


def test_a_label_with_one_value_is_what_the_question_is_about():
    dataset = read(rows(text=QUESTIONS, label=["BILLING"], answer=["accept", "reject"]))
    assert (labels(dataset), dataset.items[0].candidate) == (JUDGED, "BILLING")


def test_a_yes_or_no_answer_that_is_graded_is_the_candidate():
    data = rows(question=["Is it?"], answer=["yes", "yes", "no", "no"], label=["pass", "fail"])
    assert [(item.candidate, item.label) for item in read(data).items][:2] == [("yes", True), ("yes", False)]
    data = rows(question=["Is it?"], response=["yes", "yes", "no", "no"], label=["pass", "fail"])
    assert [one.items[0].candidate for one in readings(data)] == ["yes", None]
    data = rows(question=["Is it?"], answer=["yes", "yes", "no", "no"], grade=["pass", "fail"])
    assert [labels(one) for one in readings(data)] == [JUDGED, [True, True, False, False]]


def test_an_instruction_and_its_input_are_both_shown():
    (item,) = read({"instruction": "Negate it.", "input": "hot", "output": "cold"}).items
    assert (item.question, item.context, item.candidate) == ("Negate it.", "hot", "cold")


def test_an_empty_reply_is_judged_as_empty_in_a_file_and_in_a_request():
    dataset = read(rows(question=["Is it?"], response=["It is.", "", " ", None], label=JUDGED))
    assert [item.candidate for item in dataset.items] == ["It is.", *["(empty)"] * 3]
    assert "Items of the data whose reply is empty: 3." in dataset.notes
    request = DecisionRequest(model="m", questions=[{"type": "predicate", "instructions": "Is it?", "candidate": ""}])
    assert request.items(ModelSource("", None, None, LoadOptions()).chosen_template, [0])[0].candidate == "(empty)"


def test_tool_calls_and_results_are_written_as_in_a_request():
    call = {"id": "c1", "function": {"name": "look", "arguments": '{"at": 2}'}}
    tools = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "shut"},
    ]
    blocks = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": {"at": 2}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "shut"}]},
    ]
    reply = {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Shut."}],
    }
    custom = [{"role": "assistant", "tool_calls": [{"id": "c1", "custom": {"name": "sh", "input": "ls"}}]}, tools[1]]
    legacy = [
        {"role": "assistant", "function_call": call["function"]},
        {"role": "function", "name": "look", "content": "shut"},
    ]
    for turns, sent in ((tools, tools), (blocks, tools), (custom, custom), (legacy, legacy)):
        asked = input_text(DecisionRequest(model="m", input=sent, questions=[{"type": "predicate"}]).input)
        (item,) = read({"messages": [{"role": "user", "content": "Open?"}, *turns, reply], "label": 1}).items
        assert (item.question, item.context, item.candidate) == ("Open?", f"assistant: {asked}", "Shut.")


def test_a_file_with_its_own_wrong_answers_several_right_ones_or_steps_is_read_so():
    pair = read({"question": "Who?", "right_answer": "Ann", "hallucinated_answer": "Ann and Bo"})
    assert [(item.candidate, item.label) for item in pair.items] == [("Ann", True), ("Ann and Bo", False)]
    assert read(rows(question=QUESTIONS, answer=[["Ann", "Annie"], ["Bo"], ["Cy"], ["Di"]])).items[0].references == (
        "Ann",
        "Annie",
    )
    steps = read({"prompt": "Add.", "completions": ["one", "two"], "labels": [True, False]})
    assert [(i.context, i.candidate, i.label) for i in steps.items] == [(None, "one", True), ("one", "two", False)]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"choices": [["x", "y", "z"]], "label": [1, 0, 2, 1]}, "yxzy"),
        ({"choices": [["x", "y", "z"]], "gold": [[1], [0], [2], [1]]}, "yxzy"),
        ({"choices": [["x", "[1, 1]"]], "label": ["[1, 1]"]}, ["[1, 1]"] * 4),
        ({"choices": [["x", "y", "z"]], "label": [["x", "y", "x"]]}, "xxxx"),
        ({"choices": [{"text": [*"xyz"], "label": [*keys]} for keys in ("ABC", "123")], "answerKey": "B2"}, "yyyy"),
        ({"A": ["x"], "B": ["y"], "C": ["z"], "answer": "BACB"}, "yxzy"),
        ({"choice1": ["p"], "choice2": ["q"], "label": [0, 1]}, "pqpq"),
        ({"options": [{"A": "p", "B": "q"}], "answer": "pq"}, "ABAB"),
        ({"choices": [["2", "0", "1"]], "label": [0, 1]}, "2020"),
    ],
)
def test_a_label_picks_its_choice_by_text_key_or_index(columns, expected):
    assert labels(readings(rows(question=QUESTIONS, **columns), "--type choice")[0]) == list(expected)


def test_options_in_columns_or_under_letters_are_not_dropped_from_qa_rows():
    assert labels(readings(rows(question=QUESTIONS, A=["p"], B=["q"], answer="AB"))[0]) == list("pqpq")
    pair = read({"question": "Which?", "options": {"A": "p", "B": "q"}, "answer": "q"})
    assert [item.candidate for item in pair.items] == ["q", "p"]


def test_labels_of_0_and_1_beside_choices_are_not_taken_for_no_and_yes():
    assert labels(readings(rows(question=QUESTIONS, choices=[["p", "q"]], label=[0, 1]))[0]) == list("pqpq")


@pytest.mark.parametrize("template", [{"layout": "{question} {{response}}"}, {"instruction": "See {{ Response }}."}])
def test_a_column_in_double_braces_is_refused_and_other_text_in_them_is_not(template):
    flags = ["--template", json.dumps(template)]
    with pytest.raises(OptionError, match="would not be filled"):
        read(rows(question=QUESTIONS, response=REPLIES), flags)
    assert read(rows(question=QUESTIONS), flags).rows == 4


def test_a_row_of_sums_is_skipped_by_name(tmp_path):
    (path := tmp_path / "f").write_bytes(workbook([["text", "cost", "label"], ["Total", 5, 1], ["Total", 5]]))
    assert (read(path).rows, read(path).notes[0]) == (1, "Row 3 of f holds only sums, so it is skipped.")


@pytest.mark.parametrize("column", ["human_lable", "reviewer", "review.correct", 'human_label=="a"'])
def test_a_missing_column_is_replaced_by_the_fields_own_only_in_a_test_file(column):
    data, options = rows(question=["Is it?"], label=JUDGED, human_label=["a"]), DataOptions(columns=f"label={column}")
    source = ModelSource("", None, None, LoadOptions())
    with pytest.raises(DataError, match="no column"):
        source.dataset(data, options)
    if "==" not in column:
        assert labels(source.test_set(data, options)) == JUDGED


@pytest.mark.parametrize(
    "columns",
    [
        {"response": REPLIES, "hallucinated": [False, True]},
        {"response": REPLIES, "exit_code": [0, 1]},
        {"response": REPLIES, "grade": ["good", "bad"], "cached": [True, True, False, False]},
        {"response": REPLIES, "human_label": ["pass", "fail"], "verdict": ["pass", "pass", "fail", "fail"]},
        {"answer": REPLIES, "Wrong?": ["", "x"]},
        {"answer": REPLIES, "error_type": [None, "made up"]},
        {"answer": REPLIES, "faithfulness": [0.9, 0.1, 1.0, 0.2]},
        {"Bot said": ["Ann", "Cups", "Out", "Six"], "Correct?": JUDGED},
        {"Antwort": [7, 9, 9, 7], "label": JUDGED},
        {"gpt4": [1, 2, 3, 4], "is_correct": JUDGED},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_the_first_suggestion_makes_the_right_replies_yes(columns):
    with pytest.raises(DataError):
        read(rows(question=QUESTIONS, **columns))
    dataset = readings(rows(question=QUESTIONS, **columns))[0]
    assert (labels(dataset), all(item.candidate for item in dataset.items)) == (JUDGED, True)


def test_preference_pairs_and_a_label_on_the_reply_itself_keep_their_sides():
    items = readings({"prompt": "Who?", "chosen": "Ann", "rejected": "Bo"})[0].items
    assert [(item.candidate, item.label) for item in items] == [("Ann", True), ("Bo", False)]
    chat = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Bo", "label": False}]
    assert [(item.candidate, item.label) for item in read({"messages": chat}).items] == [("Bo", False)]
    rated = rows(messages=[[chat[0], {"role": "assistant", "content": n, "rating": n == "Bo"}] for n in ("Al", "Bo")])
    assert [(item.candidate, item.label) for item in readings(rated)[0].items][:2] == [("Al", False), ("Bo", True)]


def test_labels_that_say_pass_or_fail_are_not_doubted_for_their_columns_name():
    columns = {"User Question": ["Who?", "What?"], "Bot Reply": ["Ann", "A cup"], "QA (PASS/FAIL)": ["pass ", "FAIL"]}
    items = read(rows(**columns), ["--columns", "question=User Question,candidate=Bot Reply"]).items[:2]
    assert [(one.question, one.candidate, one.label) for one in items] == [
        ("Who?", "Ann", True),
        ("What?", "A cup", False),
    ]


def test_a_sheet_with_its_own_headings_stops_rather_than_drop_its_reference():
    columns = {"User Question": ["Who?", "What?"], "Reference": ["It was Ann", "A mug"], "Bot Reply": ["Ann", "A cup"]}
    with pytest.raises(DataError, match="Reference"):
        read(rows(**columns, label=["pass", "fail"]))


def test_a_nested_error_marks_the_wrong_replies():
    data = rows(question=["Who?", "What?"], answer=["Ann", "A cup"], error=[{"type": None}, {"type": "made up"}])
    assert labels(readings(data)[0]) == [True, False, True, False]


def test_the_text_that_a_proposed_label_is_about_is_not_dropped():
    data = rows(question=["Is it?"], context=["A note"], text=REPLIES, label=["SPAM"], answer=["accept", "reject"])
    assert REPLIES[0] in shown(readings(data)[0].items[0])


@pytest.mark.parametrize(("kind", "column"), [("predicate", "answer"), ("choice", "answer"), ("choice", "label")])
@pytest.mark.parametrize("indexes", [[1, 2], ["1", "2"]])
def test_indexes_that_could_count_from_0_or_1_stop(kind, column, indexes):
    data = rows(question=["Who?", "Who else?"], choices=[["Ann", "Bo", "Cy"]], **{column: indexes})
    found = readings(data, f"--type {kind}")
    picked = [[item.candidate or item.label for item in one.items if item.label][:2] for one in found]
    assert picked == [["Bo", "Cy"], ["Ann", "Bo"]]


def test_the_account_has_the_columns_the_counts_and_what_was_left_out():
    votes = [["yes", "yes", "no"], ["no"], ["yes", "no"], []]
    assert read(rows(claim=["It is."], passage=["A.", ""], votes=votes, n=[7]), "--columns label=votes").notes == (
        "The columns of the data are read as question=claim, context=passage, label=votes.",
        "The 4 rows of the data give these items: 1 Yes, 1 No, 1 with no label.",
        "Rows of the data that are left out, since their labels mean skip or their votes tie: 1.",
        "Items of the data whose context is empty: 2.",
        "These fields of the data are not used: n.",
    )


PAIRS = [True, False] * 4
SHARED = {
    "answer-and-grade.csv": ("", JUDGED),
    "judged-answers.tsv": ("", JUDGED),
    "accept-reject.jsonl": ("--labels BILLING=yes", JUDGED),
    "mixed-keys.jsonl": ("--type choice", ["helium", "iron", "salt"]),
    "index-and-number.jsonl": ("--type choice", ["2", "3", "1"]),
    "tool-turns.jsonl": ("", JUDGED),
    "empty-reply.csv": ("", [True, False, False, True]),
    "empty-passages.jsonl": ("--template grounding", JUDGED),
    "instruction-and-input.jsonl": ("", JUDGED),
    "two-replies.jsonl": ("", JUDGED),
    "total-row.xlsx": (f"--template {CASES}/summary-layout.json", [True, False]),
    "annotation-tasks.json": (
        "--columns question=data.question,candidate=data.response,label=annotations[0].result[0].value.choices[0]",
        JUDGED,
    ),
    "nested-results.json": ("", JUDGED),
    "votes.jsonl": ("--columns label=responses[].response", JUDGED),
    "right-and-wrong.jsonl": ("", PAIRS),
    "step-labels.jsonl": ("", [True, False, True, True]),
    "several-answers.jsonl": ("", PAIRS),
    "label-beside-answer.jsonl": ("", JUDGED),
    "answer-and-reference.jsonl": ("", [None] * 4),
    "content-blocks.jsonl": ("", JUDGED),
    "json-in-cells.csv": ("", JUDGED),
    "index-as-label.jsonl": ("", ["helium", "owl", "plum"]),
    "index-in-list.jsonl": ("--type choice", ["helium", "iron", "salt"]),
    "header-in-message.csv": ("", JUDGED),
}


@pytest.mark.skipif(not CASES.exists(), reason="The shared cases are not here.")
@pytest.mark.parametrize("name", SHARED)
def test_every_suggestion_for_a_shared_case_runs_and_the_first_is_right(name):
    flags, expected = SHARED[name]
    first, *others = readings(CASES / name, flags)
    assert labels(first) == expected
    assert len(set(map(shown, first.items))) == len(expected)
    assert not any(set(labels(other)) == {True} for other in others)


@pytest.mark.skipif(not CASES.exists(), reason="The shared cases are not here.")
@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("zipped-log.eval", "", "is an Inspect log"),
        ("replies.csv", f"--template {CASES}/mixed-braces.json", "would not be filled"),
        ("replies.csv", f"--template {CASES}/fields-in-instruction.json", "would not be filled"),
        ("header-in-message.csv", "", r"found: source, summary, grade\)"),
    ],
)
def test_a_shared_case_that_cannot_be_read_names_the_cause(name, flags, cause):
    with pytest.raises(NasaError, match=cause):
        read(CASES / name, flags)
