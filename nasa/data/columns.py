"""Mapping the columns of a user's data to the fields of an item, by their names and their values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from nasa.core.errors import OptionError
from nasa.core.items import QuestionType
from nasa.core.text import option, printable
from nasa.data.cells import Row, get_cell, is_text, is_written_list, parse_cell
from nasa.data.labels import MAX_VALUES, MINUS_ONE, Labels, OptionReader, parse_options, spelling
from nasa.data.mapping import FIELDS, Expression, as_expression, expression, format_columns, parse_columns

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
PLAIN_LABELS = {"yes", "no", "y", "n", "true", "false", "t", "f", "1", "0"}
REVIEW_WORDS = {"accept", "reject", "ignore"}
OWN_PREFIX = "nasa_"
"""What `decide --out` puts before the name of an answer's field if the user's file has a column of that name."""
VERDICT_FIELDS = ("decision", "choice", "score")
_LABEL_LIKE_FIELDS = (*VERDICT_FIELDS, "abstained", "abstain_reason", "out_of_domain", "answered_by", "bounded")
_MAX_NAME_LENGTH = 1000
_GAP = re.compile(r"[\s_-]+")
Values = Sequence[object]
"""The cells of one column that are not empty."""
_MIN_LABEL_SHARE = 0.9
_MAX_VERDICTS = 5
_MIN_ROWS_OF_TWO_VALUES = 10
"""The number of rows from which two values make a label column even if one of them comes only once."""
TEXT_FIELDS = ("question", "context", "candidate")
MAX_OTHER_COLUMNS = 100
"""The number of a file's columns that are looked at even if their names mean nothing."""
_SHAREABLE = ("id", "domain", "group")
"""The fields that may be read from a column which a layout shows too."""
_MAX_CACHED_LAYOUTS = 1000
_OTHER_KNOWN_NAMES = ("multiple_choice_targets", "multiple_choice_scores", "answers", *NESTED_NAMES)
FieldKeys = Mapping[str, Any]
"""A map from each field to the key of its column. A field of a template's layout is written in braces."""


def normalise_name(key: object) -> str:
    return _GAP.sub("_", str(key)[:_MAX_NAME_LENGTH].strip("\ufeff").strip().casefold())


def display_name(key: object) -> str:
    return printable(str(key).strip()[:_MAX_NAME_LENGTH])


def own_field(name: str) -> str:
    """Return the answer's field that a column of `decide --out` holds."""
    return re.sub(f"^({OWN_PREFIX})+", "", normalise_name(name))


def own_answer_columns(names: Iterable[str]) -> list[str]:
    """Return the columns that `decide --out` added to a file and that could be taken for labels.

    Each run adds each field once, under a longer name than the last, so a user's own `decision` is not among them.
    """
    by_field = defaultdict[str, list[str]](list)
    for name in sorted(names, key=len, reverse=True):
        by_field[own_field(name)].append(name)
    figures = min(len(by_field["confidence"]), len(by_field["probability"]) + len(by_field["probabilities"]))
    telltales = ("answered_by", "label_mass", "abstain_reason", "logit")
    runs = max(figures, bool(by_field["probability"]), *(len(by_field[field]) for field in telltales))
    # A predicate's answer has no `choice` or `score`, so a column of that name is the user's.
    unwritten = () if by_field["probabilities"] or by_field["abstained"] else ("choice", "score")
    return [
        name
        for field in _LABEL_LIKE_FIELDS
        for rank, name in enumerate(by_field[field])
        if normalise_name(name) != field or (rank < runs and field not in unwritten)
    ]


def best_match(field: str, ranks: Iterable[str], keys: Sequence[object]) -> object:
    """Return the key with the name of the highest rank, or None. Raise ValueError if two have that rank."""
    names = list(map(normalise_name, keys))
    for rank in ranks:
        matches = [key for key, name in zip(keys, names, strict=True) if name in rank.split()]
        if len(matches) > 1:
            first, second = map(display_name, matches[:2])
            flag = option("columns", format_columns({field: first}))
            raise ValueError(f'the columns "{first}" and "{second}" could both be the {field}. Choose, as in {flag}')
        if matches:
            return matches[0]
    return None


def answers_are_labels(values: Values, labels: Labels) -> bool:
    """Return whether a column of answers holds labels: nearly all yes or no, or the same two or three values."""
    counts = Counter(map(spelling, values))
    known = sum(count for word, count in counts.items() if labels.meaning(word))
    if known >= _MIN_LABEL_SHARE * len(values) > 0 or _has_named_value(values, labels):
        return True
    if counts.keys() == {MINUS_ONE}:
        return len(values) > 1
    if len(counts) == 2:
        return min(counts.values()) > 1 or len(values) >= _MIN_ROWS_OF_TWO_VALUES
    return len(values) > len(counts) and labels.are_labels(counts, spare=1)


def find_label_columns(columns: Mapping[object, Values], labels: Labels) -> list[object]:
    """Return the columns that may be the label, in a file that has none by a usual name."""
    words = {key: set(map(spelling, values)) for key, values in columns.items()}
    if named := [key for key, values in columns.items() if _has_named_value(values, labels)]:
        columns = {key: columns[key] for key in named}
    for name in LIKELY_NAMES["label"]:
        for key in columns:
            short = all(word.count("_") < 3 or labels.meaning(word) for word in words[key])
            if normalise_name(key) == name and short and (0 < len(words[key]) <= _MAX_VERDICTS or named):
                return [key]
    # In a file of two rows, 0 and 1 may just number them.
    found = [
        key for key in columns if labels.are_labels(words[key]) and (len(columns[key]) > 2 or "0" not in words[key])
    ]
    rivals = [key for key in columns if key not in found and _holds_verdicts(key, words[key])]
    return named or (found and found + rivals)


def _holds_verdicts(key: object, words: set[str]) -> bool:
    """Return whether a column has two values, and either asks a question or has one value that negates the other."""
    if len(words) != 2:
        return False
    short, long = sorted(words, key=len)
    return normalise_name(key).endswith("?") or long.removesuffix(short).strip("_") in ("un", "in", "ir", "non", "not")


def fits_its_name(key: object, values: Values, labels: Labels) -> bool:
    """Return whether a column's values can be the field that its name suggests."""
    name = normalise_name(key)
    if name == "labels":  # these may be tags, or the headings of passages
        return not values or not all(isinstance(value, list) and len(value) > 1 for value in values)
    if name in LIKELY_NAMES["context"] or name in LIKELY_NAMES["candidate"]:
        bare = all(spelling(value).isalnum() and labels.meaning(spelling(value)) for value in values)
        numbers = FIELD_OF_NAME[name] == "context" and all(spelling(value).isdigit() for value in values)
        return not bare and not numbers and all(map(is_text, values))
    return name != "group" or all(is_text(value) and not isinstance(value, list) for value in values)


def is_prose(values: Values) -> bool:
    texts = (entry for value in values for entry in (value[:1] if isinstance(value, list) else [value]))
    return any(isinstance(text, str) and text[:200].strip().count(" ") > 1 for text in texts)


def _has_named_value(values: Values, labels: Labels) -> bool:
    words = set(map(spelling, values)) if labels.named else set()
    return len(words) <= MAX_VALUES and not words.isdisjoint(labels.named)


class MissingColumnError(ValueError):
    """A row has no column for a text that every item needs."""


class Columns:
    """The mapping from fields to the columns of one file. It records which columns were used, for the notes."""

    def __init__(
        self,
        mapping: str | None = None,
        labels: str | None = None,
        fields: Sequence[str] = (),
        type: QuestionType = "predicate",
        choices: str | None = None,
        *,
        is_shared: bool = False,
    ) -> None:
        """With `is_shared` the mapping serves other files too, so a field's own name stands in for a missing one."""
        self._is_shared = is_shared
        if choices and type == "predicate":
            raise OptionError(f"{option('choices')} needs {option('type', 'choice')}, or {option('type', 'score')}.")
        self.fields = tuple(dict.fromkeys(fields))
        self.mapping = parse_columns(mapping, self.fields)
        """What the user named for each field. It is empty for a field that is switched off."""
        self.options = None if type == "predicate" else OptionReader(type, choices, labels)
        self.labels = Labels(labels, is_yes_or_no=not self.options)
        own = {f"{{{name}}}": self.mapping.get(name) or name for name in self.fields if name not in TEXT_FIELDS}
        self._asked = own | {field: column for field, column in self.mapping.items() if column and field in FIELDS}
        """The column that the layout or the mapping names for each field."""
        self._expressions = list(filter(None, map(expression, self._asked.values())))
        self._roots = {root for one in self._expressions for root in one.roots}
        self._required = [field for field in TEXT_FIELDS if field in self.fields] if self.fields else ["question"]
        self.has_verdicts = "verdicts" in self._asked and "verdicts" not in self.fields
        """Whether the file holds a judge's answers. No model is then asked, so it needs no text."""
        self._required = ["verdicts"] if self.has_verdicts else self._required
        self._heading = {*own, *self._required}
        """The fields of which a header must name one."""
        self.barred = set(TEXT_FIELDS).difference(self.fields or TEXT_FIELDS)
        self.barred |= {field for field, column in self.mapping.items() if not column}
        if type != "score":
            self.barred.add("levels")
        self.reads_answers = "candidate" in (self.fields or TEXT_FIELDS) or type != "predicate"
        self.reads_answers &= not self.has_verdicts
        self._field_of_name = dict(FIELD_OF_NAME)
        for field, column in self._asked.items():
            roots = found.roots if (found := expression(column)) else ()
            self._field_of_name = dict.fromkeys(map(normalise_name, roots), field) | self._field_of_name
            self._field_of_name[normalise_name(column)] = field
        self._known = {*self._field_of_name, *_OTHER_KNOWN_NAMES}

        self._cache: dict[tuple[object, ...], FieldKeys] = {}
        self._absent: set[str] = set()
        """The fields that were asked for, and that no row of the sample has."""
        self._sampled: set[str] = set()
        """The fields that some row of the sample has."""
        self._unfit: set[object] = set()
        self._own_answers: list[str] = []
        self._answer_is_label = False
        self._label_columns: list[object] = []
        self.values: dict[object, list[object]] = {}
        """The cells of the sample that are not empty, by their column's key."""
        self.written_lists: set[object] = set()
        """The keys of the columns in which each cell is a list that was written out as text."""
        self.names: dict[str, None] = {}
        """The names of the file's columns, as far as they have been seen."""
        self.keys: dict[str, object] = {}
        """The key that each field was first read from."""
        self._taken: set[object] = set()
        self.answer_ignored = False
        self.first_row: Row = {}
        """The first row that an expression was evaluated on, as it was before."""

    @property
    def used(self) -> dict[str, str]:
        """The column that each field was read from. A layout's own fields are listed only where they were mapped."""
        listed = (field for field in (*FIELDS, *self.keys) if field in FIELDS or field[1:-1] in self.mapping)
        return {field.strip("{}"): display_name(self.keys[field]) for field in listed if field in self.keys}

    @property
    def unused(self) -> dict[object, list[object]]:
        return {key: cells for key, cells in self.values.items() if key not in self._taken and key not in self._roots}

    def flag(self, **named: object) -> str:
        """Return the option `columns` as it was given, with these fields added."""
        return option("columns", format_columns(self.mapping | {field: str(key) for field, key in named.items()}))

    def count_fields(self, cells: Iterable[object]) -> int:
        """Count the fields that these cells name as a header. Return 0 unless one is the question or a layout's."""
        names = {normalise_name(name) for name in set(cells) if name}
        named = set(map(self._field_of_name.get, names)) - {None}
        is_text = ("context" in self.fields and "text" in names) or not names.isdisjoint(
            map(normalise_name, self._roots)
        )
        return len(named) if is_text or named & self._heading else 0

    def field_of(self, key: object) -> str | None:
        """Return the field that a column's name suggests."""
        return self._field_of_name.get(normalise_name(key))

    def is_known(self, key: object) -> bool:
        return normalise_name(key) in self._known

    def looks_at(self, key: object, index: int) -> bool:
        return index < MAX_OTHER_COLUMNS or self.is_known(key)

    def add_names(self, keys: Iterable[object]) -> None:
        self.names.update(dict.fromkeys(filter(None, map(display_name, keys))))

    def evaluated(self, row: Row) -> Row:
        """Return the row with a column for each expression, and for the other values of the objects that those open."""
        found = {
            one.text: self._search(one, row)
            for one in self._expressions
            if one.text not in row and (not one.roots or not one.roots.isdisjoint(row))
        }
        if not found:
            return row
        self.first_row = self.first_row or row
        flat = dict(row)
        for key in self._roots.intersection(row).difference(self._asked.values()):
            if isinstance(cell := parse_cell(get_cell(row, key), "[{"), list | dict):
                del flat[key]
                for name, value in cell.items() if isinstance(cell, dict) else ():
                    path = f"{as_expression(key)}.{as_expression(str(name))}"
                    if not any(path in text for text in found):
                        flat[path] = value
        return flat | found

    def _search(self, one: Expression, row: Row) -> object:
        try:
            return one.search(row)
        except ValueError:
            if self.has_verdicts and one.text == self.mapping["verdicts"]:  # such as N/A among a judge's scores
                return None
            raise

    @property
    def reads_a_judge(self) -> bool:
        """Whether the labels are the answers that `decide --out` wrote."""
        return self.used.get("label") in self._own_answers

    def infer(self, sample: Sequence[object]) -> None:
        """Inspect the first rows, to see which columns hold labels, lists, or something other than their names say."""
        rows = [row for row in sample if isinstance(row, Mapping)]
        keys = dict.fromkeys(chain(*rows))
        self.add_names(keys)
        self._own_answers = own_answer_columns(self.names)
        for index, key in enumerate(keys):
            is_own_answer = display_name(key) in self._own_answers and key not in self._asked.values()
            if self.looks_at(key, index) and not is_own_answer:
                values = self.values[key] = [cell for row in rows if spelling(cell := get_cell(row, key))]
                if not fits_its_name(key, values, self.labels):
                    self._unfit.add(key)
                if values and all(map(is_written_list, values)):
                    self.written_lists.add(key)
        found = [key for key in keys if self.values.get(key) or key not in (one.text for one in self._expressions)]
        for field, column in self._asked.items():
            with suppress(ValueError):  # a column that is there twice is refused when a row is read
                self._absent |= {field} if self._locate(field, column, found) is None else set()
        self._settle(rows)

        # The columns are chosen again, now that the labels are known.
        self._sampled = set(self.keys)
        self._cache = {}
        self.keys = {}
        self._taken = set()
        for cell in map(parse_cell, self.cells(rows, "label")):
            for entry in cell if isinstance(cell, list) else [cell]:
                self.labels.see(entry)

    def _settle(self, rows: Sequence[Row]) -> None:
        """Decide, from their values, what the columns stand for whose names leave that open."""
        answers = self.cells(rows, "answer")
        labels = self.cells(rows, "label")
        has_choices = any(cell != "[]" for cell in self.cells(rows, "choices"))
        unused = {normalise_name(key): key for key, cells in self.unused.items() if cells}
        free = set(TEXT_FIELDS).difference(self.mapping, self.keys, self.barred)
        is_input = normalise_name(self.keys.get("question")) == "input" and "question" not in self.mapping
        if is_input and "instruction" in unused and "context" in free:
            self._asked |= {"question": str(unused["instruction"]), "context": str(self.keys["question"])}

        if self.options:  # only a choice's answer may be a letter or an index, and only if the row lists the choices
            self._answer_is_label = self.options.type == "score" or not has_choices
            if not answers and "label" not in self.keys:
                self._label_columns = [key for key in self.values if normalise_name(key) in OPTION_LABEL_NAMES]
            if not self._answer_is_label and not self.options.named and self._are_places(rows, labels):
                self._asked["answer"] = str(self.keys["label"])
                self.barred.add("label")
        elif "answer" not in self.mapping and not has_choices and answers_are_labels(answers, self.labels):
            self._answer_is_label = True
            if labels and "candidate" in free:
                self._settle_two_verdicts(set(map(spelling, answers)), set(map(spelling, labels)))
        elif "label" not in self.keys and (not answers or "candidate" in self.keys or self.has_verdicts):
            self._label_columns = find_label_columns(self.unused, self.labels)
        elif answers and "answer" not in self.mapping and self.says_if_answered(rows, self.mapping.get("label")):
            self.barred.add("answer")

    def _settle_two_verdicts(self, answers: set[str], labels: set[str]) -> None:
        """Of an answer that looks like a label and a label beside it, find the one that judges the other."""
        answer, label = (str(self.keys[field]) for field in ("answer", "label"))
        signs = len(labels) == 1, answers <= REVIEW_WORDS, not any(map(Labels().meaning, labels))
        if sum(signs) > 1 and "label" not in self.mapping:  # the label is what the question asks about
            self._asked |= {"label": answer, "candidate": label}
        elif not labels <= PLAIN_LABELS or GRADE_NAME.search(normalise_name(label)):
            self._asked["candidate"] = answer

    def says_if_answered(self, rows: Sequence[Row], label: object) -> bool:
        """Return whether a column only says which rows have an answer, so that showing that would give it away."""
        answers = (bool(spelling(row.get(self.keys["answer"]))) for row in rows)
        pairs = set(zip(answers, (self.labels.meaning(spelling(row.get(label))) for row in rows), strict=True))
        return pairs == {(True, "yes"), (False, "no")} and not GRADE_NAME.search(normalise_name(label))

    def _are_places(self, rows: Sequence[Row], labels: Values) -> bool:
        """Return whether a choice's labels are letters or numbers, and most are none of their row's choices."""
        texts = [spelling(get_cell(row, self.keys.get("label"))) not in self.choices_of(row) for row in rows]
        is_place = all(re.fullmatch(r"\d{1,2}|[a-z]", spelling(label)) for label in labels)
        return bool(labels) and is_place and 2 * sum(texts) > len(texts)

    def choices_of(self, row: Row) -> list[str]:
        """Return the spellings of a row's choices, or none if they cannot be read."""
        with suppress(ValueError):
            return list(map(spelling, parse_options(get_cell(row, self.keys.get("choices")))[0]))
        return []

    def cells(self, rows: Sequence[Row], field: str) -> list[object]:
        """Return a field's cells that are not empty."""
        cells = []
        for row in rows:
            with suppress(ValueError):
                if field in (keys := self.field_keys(row)) and spelling(cell := get_cell(row, keys[field])):
                    cells.append(cell)
        return cells

    def field_keys(self, row: Row) -> FieldKeys:
        """Return the key of each field in this row. Raise ValueError if a column is missing or ambiguous."""
        if (keys := tuple(row)) not in self._cache:
            if len(self._cache) >= _MAX_CACHED_LAYOUTS:
                self._cache.clear()
            if len(self.names) < MAX_OTHER_COLUMNS:
                self.add_names(keys)
            chosen = self._choose([key for key in keys if self.is_known(key) or key in self._label_columns], keys)
            self.keys = chosen | self.keys
            self._taken |= set(chosen.values())
            self._require(chosen)
            self._cache[keys] = chosen
        return self._cache[keys]

    def _locate(self, field: str, column: str, keys: Sequence[object]) -> object:
        ranks = [normalise_name(column), field] if self._is_shared else [normalise_name(column)]
        return column if column in keys else best_match(field, ranks, keys)

    def _choose(self, keys: Sequence[object], all_keys: Sequence[object]) -> dict[str, object]:
        """Give each field its column: the one that was asked for, else one of its own name, else a likely one."""
        exact = {field: field for field in self.fields if field in TEXT_FIELDS and field in keys}
        asked = {field: column for field, column in (self._asked | exact).items() if field not in self.barred}
        named = {field: self._locate(field, column, all_keys) for field, column in asked.items()}
        chosen = {field: key for field, key in named.items() if key is not None}

        def take(field: str, ranks: Iterable[str]) -> None:
            if field in self.barred or field in chosen:
                return
            taken = [key for name, key in chosen.items() if name in FIELDS or field not in _SHAREABLE]
            taken += () if field in TEXT_FIELDS else self._roots
            free = [key for key in keys if key not in taken and (field == "question" or key not in self._unfit)]
            if (key := best_match(field, ranks, free)) is not None:
                chosen[field] = key

        for field, ranks in FIELD_NAMES.items():
            take(field, ranks)
        judged = "label" in chosen
        if not (judged or "index" in chosen):
            take("label" if "answer" in chosen else "answer", GOLD_NAMES)
        if normalise_name(chosen.get("label")) == "is_correct" and "answer" in chosen and self.reads_answers:
            chosen.setdefault("candidate", chosen.pop("answer"))  # the label judges the answer
        take("context", LIKELY_NAMES["context"])
        if judged or "answer" not in chosen or self.fields:
            take("candidate", LIKELY_NAMES["candidate"])
        if "answer" in chosen and self._answer_is_label:
            chosen.setdefault("label", chosen.pop("answer"))
        if len(self._label_columns) == 1 and self._label_columns[0] in keys:
            chosen.setdefault("label", self._label_columns[0])
        if self._sampled and not self.reads_answers:  # by now it is known to hold no labels
            chosen.pop("answer", None)
        return {field: key for field, key in chosen.items() if field not in self.barred}

    def _require(self, chosen: FieldKeys) -> None:
        if field := next((field for field in self._asked if field in self._absent), ""):
            raise MissingColumnError(field)
        if self.options and not self.options.default and chosen.keys().isdisjoint((self.options.field, "choices")):
            raise MissingColumnError(self.options.field)
        for field in self._required:
            # A layout's field may be missing from a row, and a candidate can be made from an answer.
            optional = (self.fields or self.has_verdicts) and (
                field in self._sampled or (field == "candidate" and "answer" in chosen)
            )
            if field not in chosen and not optional:
                raise MissingColumnError(field)

    @property
    def label_hint(self) -> str:
        """A sentence for an error about missing labels, if our own answers were passed over in looking for them."""
        if not (verdicts := [key for key in self._own_answers if own_field(key) in VERDICT_FIELDS]):
            return ""
        return (
            f' Its column "{verdicts[0]}" holds the answers of `nasa decide`, which are no labels. If people have '
            f"corrected them, give {self.flag(label=verdicts[0])}."
        )

    def remarks(self, name: str) -> tuple[list[str], list[str]]:
        """Return the note on the columns that are not used, and the warnings about those that may have been meant."""
        warnings = []
        if self.answer_ignored:
            column = self.used["answer"]
            how = f"give {self.flag(context=column)}"
            if "context" in self.keys or self.fields:
                how = f"put {{{column}}} in the layout of a template"
            warnings.append(
                f'"{column}" of {name} is not used in rows that have a candidate. To show it to the model as the '
                f"reference, {how}."
            )

        taken = set(map(display_name, self._taken | self._roots))
        if not (unused := [column for column in self.names if column not in taken]):
            return [], warnings
        prose = [display_name(key) for key, cells in self.values.items() if is_prose(cells)]
        unused.sort(key=lambda column: column not in prose)
        shown = ", ".join(column[:60] for column in unused[:MAX_OTHER_COLUMNS])
        if more := len(unused[MAX_OTHER_COLUMNS:]):
            shown += f", and {more:,} more"
        remark = f"These fields of {name} are not used: {shown}."

        advice = ""
        if len(self._label_columns) > 1:
            advice += f" If one holds the labels, name it as in {self.flag(label=self._label_columns[0])}."
        may_be_context = unused[0] in prose and not (self.field_of(unused[0]) or TELLS_LABEL.search(unused[0].lower()))
        if may_be_context and not (
            self.fields or "context" in self.keys or self.mapping.keys() & (*TEXT_FIELDS, "verdicts")
        ):
            advice += f" If one is what the questions are about, name it as in {self.flag(context=unused[0])}."
        return ([], [*warnings, remark + advice]) if advice else ([remark], warnings)
