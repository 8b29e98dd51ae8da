import pytest

from nasa.core.replies import read_answer

WORDS = {"yes": 0, "no": 1}


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("No, wait. Yes is tempting, but 3 < 4. So: **No**.", 1),
        ("It could be no. It could be yes.\n\nFinal answer: Yes", 0),
        ("<think>No. No. Surely no</think>\n\nYes", 0),
        ("no doubt</think> The answer is Yes, since there is no other way.", 0),
        ("Thus $\\boxed{\\text{No}}$", 1),
        ("<answer>yes</answer>", 0),
        ('```json\n{"reason": "I first said no", "verdict": "yes"}\n```', 0),
        ('{"grounded": false, "reason": "It says yes"}', 1),
        ('{"grounded": false, "safe": true}', None),
        ("<think>So the answer is no", None),
        ("<think>The answer is yes</think>", None),
        ("I cannot say yes or no.", None),
        ("The answer is not Yes", None),
        ("The answer is no longer known", None),
        ("There is no casino", None),
        ("No, let me think again about this", None),
        ("", None),
    ],
)
def test_only_the_answer_that_reasoning_settles_on_counts(reply, label):
    said = read_answer(reply, WORDS, may_open=False)
    assert (said and said.label) == label


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Yes, since no source denies it.", 0),
        ("**No**\n\nIt is wrong.", 1),
        ("No one knows", None),
        ("Yes. Doubts: no", None),
    ],
)
def test_a_reply_that_is_no_reasoning_may_begin_with_its_answer(reply, label):
    said = read_answer(reply, WORDS, may_open=True)
    assert (said and said.label) == label
