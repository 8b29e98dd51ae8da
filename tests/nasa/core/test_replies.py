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
        ('{"grounded": false, "reason": "It says yes"}', None),
        ('{"reasoning": "The model said yes", "pass": false}', 1),
        ("{'verdict': 'yes', 'reason': 'there is no'}", 0),
        ('{"verdict": "no", "answer": "Yes"}', None),
        ('{"verdict": null, "cached": true}', None),
        ('{"error": "timeout", "retryable": true}', None),
        ("Answer: No\n\nNote: if you meant Norway, the answer is yes.", 1),
        ("Yes. Many people think the answer is no, but they are mistaken.", 0),
        ("Step 1: Is Oslo a city? Answer: Yes.\nStep 2: It is not in Sweden.\nSo the claim fails.", None),
        ("No. A naive reader might answer yes.", 1),
        ("The candidate's answer is yes, which contradicts the passage.", None),
        ("The model answer: Yes. The reference says otherwise.", None),
        ("I can't say yes", None),
        ("Relevant: yes\nCorrect: no\nFluent: yes", None),
        ("2.5 + 2.5 = 5. Since 5 > 3, the answer is Yes.", 0),
        ("It is 18, not 20.\nTherefore, the answer to the question is no. Ask me more!", 1),
        ("**Answer:**\n\nYes ✅", 0),
        ("Answer: No (not Yes)", 1),
        ("No, Oslo is in Norway.", 1),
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
    said = read_answer(reply, WORDS, is_reasoning=True)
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
    said = read_answer(reply, WORDS, is_reasoning=False)
    assert (said and said.label) == label
