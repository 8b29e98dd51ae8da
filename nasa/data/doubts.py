"""Stopping where a guess could change a file's labels or drop the text that is judged, and showing each way on.

Every reading that a message shows is a whole set of options, which can be pasted as it stands.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, starmap

from nasa.core.items import OPEN_QUESTION
from nasa.core.template import ITEM_FIELDS
from nasa.core.text import option
from nasa.data.cells import Row, get_cell, parse_cell
from nasa.data.columns import Columns, Sample
from nasa.data.labels import MAX_VALUES, Labels, spelling
from nasa.data.mapping import as_expression, expression
from nasa.data.names import (
    FIELD_NAMES,
    FIELD_OF_NAME,
    GOLD_NAMES,
    GRADE_NAME,
    TELLS_LABEL,
    display_name,
)
from nasa.data.sampled import PLAIN_LABELS, REVIEW_WORDS, Column, answers_are_labels

Readings = dict[str, str]
"""The options to give, by the case in which they are right."""
_Paths = list[Column]
"""Columns under what names each in the option `columns`. One that holds objects gives a path for each value in them."""
_ROWS = 200
_GOLD = " ".join(GOLD_NAMES).split()
_MAX_SHOWN = 40
_REPLY = re.compile(
    r"(?<![a-z])(r[eé]s?pons|respuesta|antwort|repl[yi]|answer(?!s|able)|output|completion|summar|generat|predict|chosen|rejected)"
)
_NO_REPLY = re.compile(
    r"(?<![a-z])ref(er|_|s?$)|expect|gold|correct|right_|wrong|true|truth|ideal|target|long|alias|plausible|expla|reason|label|grade|score"
    r"|(?<![a-z])(id|ids|type|key|format|time|at|date|url|language|lang|status|model|by)$"
)
_NO_GRADE = re.compile(
    r"(?<![a-z])(id|idx|index|unnamed|no|type|kind|category|topic|subject|split|source|level|difficulty|lang|language"
    r"|dataset|task|year|date|time|timestamp|at|url|hash|uuid|model|version|page|author|user|hops|mass)(?![a-z])"
    r"|^(#|title|name)?$"
)
_LABEL_NAMES = " ".join((*FIELD_NAMES["label"], *FIELD_NAMES["answer"], *GOLD_NAMES)).split()
_NEGATIVE = re.compile(r"halluc|incorrect|wrong|error|mistake|fail|invalid|unsupp|unfaith|exit|(?<![a-z])bad")
_OWN_SENSE = {"pass", "passed", "fail", "failed", "correct", "incorrect", "right", "wrong"}
"""Labels that say whether a reply is right, whatever their column is called."""
_OPTION_COLUMN = re.compile(r"[A-J]|(?i:(?:op|opt|option|choice|ending|sol)[ _]?[a-j\d])")
_SOURCE = re.compile(r"source|article|doc|passage|context|evidence|knowledge|reference|^text$")
_TRUTH = re.compile(r"label|gold|truth|human|expected|target|ideal|annotat|manual|expert|is_correct")
_OF_A_JUDGE = re.compile(r"judge|model|llm|gpt|pred|auto")


class OtherTypeError(ValueError):
    """The rows are no predicates, and have the options of another type of question."""

    def __init__(self, cause: object, type_: str) -> None:
        super().__init__(cause)
        self.type = type_


def require_plain(columns: Columns) -> None:
    """Raise a `ValueError` with each reading, if the first rows can be read in ways that give different items."""
    rows = columns.sample[:_ROWS]
    if not any(columns.column(rows, field).cells for field in columns.keys):  # a missing column is named by its row
        return
    unused = _paths(columns.unused)
    label = columns.column(rows, "label")
    answer = columns.column(rows, "answer")
    if columns.has_verdicts:  # what a model would be shown plays no part
        _truth_beside_verdicts(columns, label, unused)
        return
    _question_in_json(columns, columns.column(rows, "question"), unused)
    series = _series(columns, unused)
    if series and "choices" not in columns.keys | columns.mapping and not columns.fields:
        _stop("the options stand in columns of their own", series | {"they play no part": columns.flag(choices="")})
    if "label" not in columns.keys and "answer" not in columns.mapping:
        _first_index(columns, answer)
    if not columns.options:
        if not answer.cells:
            _other_type(columns, rows)
        _answers(columns, rows, answer, label, unused)
        _guessed_label(columns, label, unused)
    elif not (columns.options.named or columns.mapping.keys() & {"label", "answer"}):
        _places(columns, rows, label.key or answer.key)
    if not columns.fields and "question" in columns.keys:  # a layout says what the model sees
        if {*columns.mapping, *columns.barred}.isdisjoint(("candidate", "answer")):
            _unused_text(columns, rows, label, unused)
        _unused_input(columns, unused)


def missing_column(columns: Columns, field: str, row: Row) -> str:
    """Say that a row has no column for a field, list what it has, and show the readings that its names suggest."""
    paths = _paths((Column(key, [row[key]]) for key in islice(row, 1000)), lists=True)
    found = ", ".join(display_name(path)[:80] for path in paths[:_MAX_SHOWN]) or "none"
    name = field.strip("{}")
    if column := columns.mapping.get(name):
        invalid = ", and it is no valid JMESPath" if re.search(r"[.[(]", column) and not expression(column) else ""
        if re.search("[=<>]", column):
            invalid += ", or it compares a value that no row has. Text goes in single quotes"
        return f'there is no column "{column}" for the {name}{invalid} (found: {found}).'
    if name != field:
        return f"there is no column for {field}, which the template's layout uses (found: {found})."

    cause = f'no "{field}" field (found: {found}). Give its name or number, as in {columns.flag(**{field: "COLUMN"})}'
    if field not in ITEM_FIELDS:
        return _with(f"{cause}, or list them with {option('choices')}", _series(columns, paths))
    lists = dict.fromkeys(
        path.key.partition("[")[0]
        for path in paths
        if "]." in path.key and FIELD_OF_NAME.get(path.last_name) == "question" and path.varies
    )
    if lists and not _nested_fields(paths):
        return _with(cause, {f'the rows are in "{path}"': option("rows", path) for path in islice(lists, 3)})
    return _with(cause, {} if columns.fields else _readings_by_name(columns, [p for p in paths if "[" not in p.key]))


def _readings_by_name(columns: Columns, paths: _Paths) -> Readings:
    if len(replies := _replies(paths)) > 1:
        return {}
    grades = [path for path in paths if path.has_grade_name and path not in replies]
    named = {"candidate": replies[0]} if replies else {}
    if len(grades) == 1:
        named["label"] = grades[0]
    named |= _nested_fields(paths)
    if question := named.get("question"):
        return {f'"{question}" is the question': columns.flag(**named)}
    sources = [path for path in paths if _SOURCE.search(path.last_name) and path not in named.values()]
    if "context" not in named and len(sources) == 1:
        named["context"] = sources[0]
    match named:
        case {"context": context, "candidate": candidate, **others}:
            flag = columns.flag(context=context, candidate=candidate, **others)
            return {f'"{candidate}" must be supported by "{context}"': f"{option('template', 'grounding')} {flag}"}
    return {}


def _nested_fields(paths: _Paths) -> dict[str, Column]:
    """Return the paths into objects that end in the name of a text or a label."""
    fields = {}
    for path in sorted(paths, key=lambda path: -len(path.key)):
        field = FIELD_OF_NAME.get(path.last_name, "")
        fits = path.varies if field in ITEM_FIELDS else field == "label" and not path.is_prose
        if fits and "." in path.key and "[" not in path.key:
            fields[field] = path
    return fields


def _question_in_json(columns: Columns, question: Column, unused: _Paths) -> None:
    cells = question.cells
    if cells and all(isinstance(parse_cell(cell, "{"), dict) for cell in cells) and "question" not in columns.mapping:
        texts = _paths(columns.sampled[key] for field, key in columns.keys.items() if field in ITEM_FIELDS)
        readings = _readings_by_name(columns, texts + [path for path in unused if "." in path.key])
        if isinstance(cells[0], str):
            readings["the model is to see the JSON itself"] = columns.flag(question=question)
        inside = ", ".join(map(str, _paths([question])[:10]))
        _stop(f'"{question}" must be text, and holds objects ({inside})', readings)


def _other_type(columns: Columns, rows: Sample) -> None:
    """Stop where the labels stand beside options, one of which they may pick."""
    labels = columns.labels
    has_choices = any(one and not labels.are_labels(one, spare=1) for one in map(columns.choices_of, rows))
    if not (has_choices or "levels" in columns.names) or not labels.found:
        return
    kind = "choice" if has_choices else "score"
    readings = {"each label picks one": option("type", kind)}
    if all(map(labels.meaning, labels.found)):
        if columns.fields or columns.mapping.keys() & {"label", "choices"} or "candidate" in columns.keys:
            return
        readings["they play no part"] = columns.flag(label=columns.keys["label"])
    raise OtherTypeError(_with("its rows have options beside their labels", readings), kind)


def _places(columns: Columns, rows: Sample, key: object) -> None:
    """Stop where each label is one of its row's choices, and also the place of another."""
    picks = columns.picks(rows, key)
    is_both = all(word in choices and word.isdecimal() and int(word) < len(choices) for word, choices in picks)
    if is_both and any(choices[int(word)] != word for word, choices in picks):
        readings = {"they are indexes from 0": columns.flag(index=key), "they are the choices": columns.flag(label=key)}
        _stop(f'the numbers in "{key}" could be choices, or their indexes', readings)


def _first_index(columns: Columns, answer: Column) -> None:
    """Stop where the answers are indexes of choices, and none is 0 or past the last to show where they count from."""
    picks = columns.picks(columns.sample, answer.key)
    is_inner = all(word.isdecimal() and 0 < int(word) < len(choices) for word, choices in picks)
    if is_inner and any(word not in choices for word, choices in picks):
        readings = {
            "the first choice is 0": columns.flag(answer=answer),
            "the first choice is 1": columns.flag(answer=f"sum([to_number({as_expression(answer)}),`-1`])"),
        }
        _stop(f'the indexes in "{answer}" could count from 0 or from 1', readings)


def _answers(columns: Columns, rows: Sample, answer: Column, label: Column, unused: _Paths) -> None:
    """Stop before an answer is taken as the truth where something else in the file may judge it."""
    keys = columns.keys
    if "candidate" in keys or columns.mapping.keys() & {"answer", "candidate"} or not columns.reads_answers:
        return
    grades = [path for path in unused if _may_grade(path, columns.labels)][:3]
    if not answer.key:
        readings = _judged_by(columns, label, [path for path in grades if path.has_grade_name])
        if readings and label.name == "answer" and "label" not in columns.mapping:
            readings["it is the truth"] = columns.flag(label=label)
            _stop(f'"{label}" may be graded by another column', readings)
        return

    def as_truth(column: Column) -> Readings:
        return {f'"{column}" is the right answer, and wrong ones are to be made up': columns.flag(answer=column)}

    if label.cells and any(spelling(row.get(answer.key)) and spelling(row.get(label.key)) for row in rows):
        if label.name not in _GOLD or answers_are_labels(label, columns.labels):
            readings = _judged_by(columns, answer, [label]) | {f'"{answer}" plays no part': columns.flag(answer="")}
            _stop(f'it has both "{answer}" and "{label}"', readings)
        graded = {"label": grades[0]} if grades else {}
        flags = f"{option('template', 'correctness')} {columns.flag(candidate=answer, **graded, context=label)}"
        readings = {"the candidate is to be checked against that": flags} | as_truth(label)
        _stop(f'"{answer}" looks like the candidate, and "{label}" like its reference', readings)
    if answer.words <= REVIEW_WORDS and "accept" in map(str, unused):
        readings = {'"accept" holds the option that was picked': columns.flag(label="accept", answer="")}
        _stop(f'"{answer}" only says whether a row was kept', readings)
    if not answer.cells or "choices" in keys or "wrong_answer" in keys:
        return
    is_truth = answer.name != "answer"
    if replies := _replies(unused) or (_own_texts(unused, rows) if is_truth and grades else []):
        reference = {} if "context" in keys else {"context": answer}
        readings = {}
        for reply in replies[:3]:
            readings |= _judged_by(columns, reply, grades or [""], **reference)
        _stop(f'"{replies[0]}" may be a reply to judge, beside "{answer}"', readings | as_truth(answer))
    for grade in grades:
        if columns.says_if_answered(rows, grade.key):
            readings = {"that is the label": columns.flag(label=grade)}
            _stop(f'"{grade}" says which rows have an answer', readings | as_truth(answer))
    if grades and not is_truth:
        _stop(f'"{answer}" may be graded by "{grades[0]}"', _judged_by(columns, answer, grades) | as_truth(answer))


def _truth_beside_verdicts(columns: Columns, label: Column, unused: _Paths) -> None:
    """Stop unless the labels are plainly the truth. The file may hold another judge's answers, or the judged ones."""
    if "label" in columns.mapping or not (name := label.name):
        return
    others = [path for path in unused if columns.labels.are_labels(path.words, spare=1)][:3]
    is_plain = name in ("label", "answer") or (_TRUTH.search(name) and not _OF_A_JUDGE.search(name))
    if not is_plain or any(name == "answer" or _TRUTH.search(path.name) for path in others):
        readings = {f'"{path}" holds the true labels': columns.flag(label=path) for path in (*others, label)}
        _stop("it is not plain which column is the truth", readings | {"none does": columns.flag(label="")})


def _guessed_label(columns: Columns, label: Column, unused: _Paths) -> None:
    """Stop where a column was taken as the label for its values, and another may be, or its Yes may mean wrong."""
    if not label.key or "label" in columns.mapping or label.name in _LABEL_NAMES:
        return
    labels = columns.labels
    name = label.last_name
    is_verdict = label.has_grade_name or name in FIELD_OF_NAME or name.startswith("is_")
    rivals = [path for path in unused if path.has_grade_name and _may_grade(path, labels)]
    if is_verdict and not name.endswith("reviewed"):  # a score beside a verdict is no rival
        rivals = [path for path in rivals if re.search("label(?!s)|human", path.name)]
    has_reply = "candidate" in columns.keys and not columns.fields

    readings = {f'"{path}" is the label': columns.flag(label=path) for path in (*rivals[:3], label)}
    if has_reply and _NEGATIVE.search(label.name) and not (labels.named or label.words <= _OWN_SENSE):
        flipped = (f"{text}={'no' if labels.meaning(word) == 'yes' else 'yes'}" for word, text in labels.found.items())
        flags = f"{columns.flag(label=label)} {option('labels', ','.join(flipped))}"
        readings = {f'"{label}" marks the wrong replies': flags} | readings
    if len(readings) > 1 or (has_reply and not is_verdict):
        readings["there are no labels"] = columns.flag(label="")
        _stop(f'"{label}" may not be the label, or its Yes may not mean that the answer is right', readings)


def _series(columns: Columns, paths: _Paths) -> Readings:
    """Return the reading in which columns such as A, B and C, or choice1 and choice2, are a row's choices."""
    names = [as_expression(path) for path in paths if _OPTION_COLUMN.fullmatch(path.key)]
    flag = columns.flag(choices=f"[{','.join(names)}]")
    return {"each row picks one of them": f"{option('type', 'choice')} {flag}"} if len(names) > 1 else {}


def _judged_by(columns: Columns, reply: object, grades: Sequence[object], **more: object) -> Readings:
    readings = {}
    for grade in map(str, grades):
        column = columns.sampled.get(grade)
        case = f' by "{grade}"' if grade else ""
        if _NEGATIVE.search(grade.lower()) and not (column and any(map(columns.labels.meaning, column.words))):
            case = f', and is wrong wherever "{grade}" is filled in'
            grade = f"!{as_expression(grade) if column else grade}"
        readings[f'"{reply}" is judged{case}'] = columns.flag(candidate=reply, label=grade, **more)
    return readings


def _unused_input(columns: Columns, unused: _Paths) -> None:
    """Stop if a text that is left out may be a part of what was asked."""
    names = ["instruction", "input", "context"]
    if columns.keys.get("candidate") == "label":
        names.append("text")
    texts = [path.key for path in unused if path.last_name in names and path.varies]
    if texts and "context" not in columns.mapping:
        context = columns.keys.get("context", "")
        shown = _layout(columns, texts) if context else columns.flag(context=texts[0])
        readings = {"the model is to see it": shown, "it plays no part": columns.flag(context=context)}
        _stop(f'the text in "{texts[0]}" is not used, and may be a part of what was asked', readings)


def _unused_text(columns: Columns, rows: Sample, label: Column, unused: _Paths) -> None:
    """Stop if a text that is left out may be the reply that is judged."""
    keys = columns.keys
    has_reply = "candidate" in keys
    # A reply of Yes or No beside the truth is a logged prediction.
    is_log = has_reply or label.name in _GOLD
    paths = [
        path for path in _replies(unused) if not (path.words <= PLAIN_LABELS and (is_log or "predict" in path.key))
    ]
    if not paths and not has_reply and label.cells and not columns.options and _lacks_reply(columns, rows):
        paths = _own_texts(unused, rows, is_graded=label.has_grade_name)

    match texts := [path.key for path in paths]:
        case []:
            return
        case ["chosen", "rejected"] | ["rejected", "chosen"] if "label" not in keys:
            flag = columns.flag(answer="chosen", wrong_answer="rejected")
            readings = {'"chosen" is right and "rejected" is wrong': flag}
        case [text] if not has_reply:
            readings = {"it is the reply that is judged": columns.flag(candidate=text)}
            if "context" not in keys and not _REPLY.search(paths[0].last_name):
                readings["it is what the question is about"] = columns.flag(context=text, candidate="")
        case _:
            readings = {"the model is to see all the texts": _layout(columns, texts)}
    if len(texts) == 1 or all(map(Labels().meaning, columns.labels.found)):  # other labels may compare the replies
        readings["no other text plays a part"] = columns.flag(candidate=keys.get("candidate", ""))
    _stop(f"""the text in "{'" and "'.join(texts[:5])}" is not used, and may be what is judged""", readings)


def _lacks_reply(columns: Columns, rows: Sample) -> bool:
    """Return whether yes/no labels stand beside questions that cannot be answered so, or that repeat with both."""
    labels = defaultdict(set)
    for row in rows:
        question, context, label = (
            get_cell(row, columns.keys.get(field)) for field in ("question", "context", "label")
        )
        labels[str(question), str(context)].add(spelling(label))
    conflicts = sum(len(found - {""}) > 1 for found in labels.values())
    is_open = [bool(OPEN_QUESTION.match(str(cell))) for cell in columns.column(rows, "question").cells]
    return 2 * sum(is_open) > len(is_open) or 4 * conflicts > len(labels)


def _layout(columns: Columns, texts: Sequence[str]) -> str:
    """Return the options for a template that shows the texts in use and these too."""
    shown = [field for field in ("context", "question", "candidate") if field in columns.keys]
    names = {re.sub(r"\W+", "_", text).strip("_"): text for text in texts}
    layout = "\n".join(f"{name}: {{{name}}}" for name in (*shown, *names))
    template = option("template", json.dumps({"layout": layout}, ensure_ascii=False))
    renamed = {name: text for name, text in names.items() if name != text}
    return f"{template} {columns.flag(**renamed)}" if renamed or columns.mapping else template


def _replies(paths: _Paths) -> _Paths:
    named = (path for path in paths if _REPLY.search(path.last_name) and not _NO_REPLY.search(path.name))
    return [path for path in named if path.varies or (path.key.isalpha() and path.is_text)]


def _own_texts(paths: _Paths, rows: Sample, *, is_graded: bool = False) -> _Paths:
    """Return the columns in which most rows have a text of their own, and whose names do not tell what that is.

    Beside a grade, numbers count too, and so do texts that often repeat.
    """
    return [
        path
        for path in paths
        if not (TELLS_LABEL.search(name := path.last_name) or _NO_GRADE.search(name))
        and not GRADE_NAME.search(name.removesuffix("result"))
        and (path.is_text if is_graded else path.varies)
        and path.distinct > (0.3 if is_graded else 0.7) * len(rows)
    ]


def _may_grade(path: Column, labels: Labels) -> bool:
    words = {spelling(labels.vote(cell)) for cell in path.cells}
    if "[...]" in words or path.is_prose or (_NO_GRADE.search(path.last_name) and not _NEGATIVE.search(path.last_name)):
        return False
    is_few = len(words) <= MAX_VALUES and max(map(len, words)) < 40
    if path.has_grade_name:
        return is_few or all(re.fullmatch(r"[-\d.,/%]+", word) for word in words)
    repeats = 1 < len(words) <= 5 and len(path.cells) > len(words)
    return is_few and (repeats or (all(map(labels.meaning, words)) and words not in ({"0"}, {"1"})))


def _paths(columns: Iterable[Column], *, lists: bool = False) -> _Paths:
    """Return the paths in the first cells of these columns. With `lists`, a path also enters a list of objects."""

    def walk(path: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
        match value:
            case Mapping() if value and depth < 6:
                for key in islice(value, _MAX_SHOWN):
                    yield from walk(f"{path}.{as_expression(key)}", value[key], depth + 1)
            case [{} as first, *_] if lists:
                yield from walk(f"{path}[0]", first, depth + 1)
            case _ if lists or spelling(value):
                yield path, value

    cells = defaultdict(list)
    for column in columns:
        root = as_expression(column)
        for cell in column.cells[:_ROWS]:
            for path, value in islice(walk(root, parse_cell(cell, "{"), 0), 200):
                cells[str(column) if path == root else path].append(value)
    return list(starmap(Column, cells.items()))


def _with(cause: str, readings: Readings) -> str:
    return f"{cause}." + "".join(f"\n  If {display_name(case)}: {options}" for case, options in readings.items())


def _stop(cause: str, readings: Readings) -> None:
    raise ValueError(_with(display_name(cause), readings))
