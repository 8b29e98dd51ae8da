"""The names that columns go by in users' files, and the fields of an item that they stand for."""

import re

from nasa.core.text import printable

# For each field, the names that it goes by, in ranks. A name of a higher rank wins, and two of one rank are ambiguous.
FIELD_NAMES = {
    "question": (
        "question",
        "claim statement sentence hypothesis questions",
        "query prompt problem",
        *("input", "text", "user_input", "instruction", "sentence2", "messages", "conversations", "conversation"),
    ),
    "context": ("context", "passage paragraph document premise"),
    "candidate": ("candidate", "candidate_answer proposed_answer"),
    "label": ("label", "gold_label labels is_correct", "target_scores"),
    "answer": ("answer", "answer_key answerkey correct_answer right_answer"),
    "wrong_answer": ("wrong_answer incorrect_answer hallucinated_answer",),
    "choices": ("choices", "options"),
    "levels": ("levels",),
    "index": (),
    "aliases": ("aliases",),
    "id": ("id", "qid", "question_id", "ex_id", "uid", "idx"),
    "domain": ("domain",),
    "group": ("group",),
}
FIELDS = (*FIELD_NAMES, "verdicts")
GOLD_NAMES = ("target gold ground_truth", "expected", "ideal")
"""The ranked names of columns that hold either a label or a short answer, depending on their values."""
LIKELY_NAMES = {
    "context": (
        *("contexts", "retrieved_contexts", "retrieval_context", "passages", "paragraphs", "documents", "docs"),
        *("chunks", "evidence", "evidences", "knowledge", "article", "story", "doc", "source_text", "sentence1"),
        *("table", "table_text", "text", "sentence"),
    ),
    "candidate": (
        *("response", "model_response", "model_answer", "generated_answer", "predicted_answer", "actual_output"),
        *("model_output", "prediction", "completion", "output", "reply"),
    ),
    "label": ("verdict", "final_decision", "decision", "judgment", "judgement"),
}
"""Names that stand for a field only if no column has one of its own names, and if their values fit. The first wins."""
OPTION_LABEL_NAMES = ("category", "intent", "class", "choice", "score", "rating", "grade", "level")
"""Further names of the label column of choices and scores."""
NESTED_NAMES = ("questions", "qas", "qa_pairs", "queries", "claims", "statements", "paragraphs")
"""The names of columns that may hold a list of rows."""
FIELD_OF_NAME = {
    name: field
    for field, ranks in (*LIKELY_NAMES.items(), *FIELD_NAMES.items(), ("label", GOLD_NAMES))
    for name in " ".join(ranks).split()
}
GRADE_NAME = re.compile(
    r"grade(?!_level)|verdict|score|rating|correct|judg|eval|pass(?!age)|faith|valid|accept|approv|human|quality|halluc"
    r"|accura|review|outcome|result|feedback|thumb|stars|success|wrong|error|mistake|fail|support|grounded|relevan|match"
    r"|(?<![a-z])(?:ok|good|bad|right)(?![a-z])"
)
"""A part of the name of a column that may grade an answer."""
TELLS_LABEL = re.compile(r"expla|reason|rational|justif|critique|comment|note|remark|feedback|solution|answer|why")
"""A part of the name of a column whose text may give the label away, and so is never suggested for the prompt."""
_MAX_NAME_LENGTH = 1000
_GAP = re.compile(r"[\s_-]+")


def normalise_name(key: object) -> str:
    return _GAP.sub("_", str(key)[:_MAX_NAME_LENGTH].strip("\ufeff").strip().casefold())


def display_name(key: object) -> str:
    return printable(str(key).strip()[:_MAX_NAME_LENGTH])
