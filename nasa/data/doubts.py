"""Stopping where a guess could change a file's labels or drop the text that is judged, and showing each way on.

Every reading that a message shows is a whole set of options, which can be pasted as it stands.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from nasa.core.items import OPEN_QUESTION
from nasa.core.text import option
from nasa.data.cells import Row, get_cell, is_text, parse_cell
from nasa.data.columns import (
    FIELD_NAMES,
    FIELD_OF_NAME,
    GOLD_NAMES,
    GRADE_NAME,
    PLAIN_LABELS,
    REVIEW_WORDS,
    TELLS_LABEL,
    TEXT_FIELDS,
    Columns,
    Values,
    answers_are_labels,
    display_name,
    is_prose,
    normalise_name,
)
from nasa.data.labels import MAX_VALUES, Labels, spelling
from nasa.data.mapping import as_expression, expression

Readings = dict[str, str]
"""The options to give, by the case in which they are right."""
_Cells = Mapping[str, Values]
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
_OPTION_COLUMN = re.compile(r"[A-J]|(?i:(?:op|opt|option|choice|ending|sol)[ _]?[a-j\d])")
_SOURCE = re.compile(r"source|article|doc|passage|context|evidence|knowledge|reference|^text$")
_TRUTH = re.compile(r"label|gold|truth|human|expected|target|ideal|annotat|manual|expert|is_correct")
_OF_A_JUDGE = re.compile(r"judge|model|llm|gpt|pred|auto")


class OtherTypeError(ValueError):
    """The rows are no predicates, and have the options of another type of question."""

    def __init__(self, cause: object, type_: str) -> None:
        super().__init__(cause)
        self.type = type_


def require_plain(columns: Columns, sample: Sequence[object]) -> None:
    """Raise a `ValueError` with each reading, if the first rows can be read in ways that give different items."""
    rows = [row for row in islice(sample, _ROWS) if isinstance(row, Mapping)]
    if not any(columns.cells(rows, field) for field in columns.keys.copy()):  # a missing column is named by its row
        return
    unused = _paths({key: cells[:_ROWS] for key, cells in columns.unused.items()})
    if columns.has_verdicts:  # what a model would be shown plays no part
        _truth_beside_verdicts(columns, unused)
        return
    _question_in_json(columns, rows, unused)
    series = _series(columns, unused)
    if series and "choices" not in {*columns.keys, *columns.mapping} and not columns.fields:
        _stop("the options stand in columns of their own", series | {"they play no part": columns.flag(choices="")})
    _first_index(columns, [row for row in sample if isinstance(row, Mapping)])
    if columns.options:
        _places(columns, rows)
    else:
        _other_type(columns, rows)
        _answers(columns, rows, unused)
        _guessed_label(columns, unused)
    if not columns.fields and "question" in columns.keys:  # a layout says what the model sees
        if {*columns.mapping, *columns.barred}.isdisjoint(("candidate", "answer")):
            _unused_text(columns, rows, unused)
        _unused_input(columns, unused)


def missing_column(columns: Columns, field: str, row: Row) -> str:
    """Say that a row has no column for a field, list what it has, and show the readings that its names suggest."""
    cells = _paths({key: [cell] for key, cell in islice(row.items(), 1000)}, lists=True)
    found = f"found: {', '.join(display_name(path)[:80] for path in islice(cells, _MAX_SHOWN)) or 'none'}"
    if column := columns.mapping.get(field.strip("{}")):
        invalid = ", and it is no valid JMESPath" * bool(re.search(r"[.[(]", column) and not expression(column))
        if re.search("[=<>]", column):
            invalid += ", or it compares a value that no row has. Text goes in single quotes"
        return f'there is no column "{column}" for the {field.strip("{}")}{invalid} ({found}).'
    if field.startswith("{"):
        return f"there is no column for {field}, which the template's layout uses ({found})."

    cause = f'no "{field}" field ({found}). Give its name or number, as in {columns.flag(**{field: "COLUMN"})}'
    if field not in TEXT_FIELDS:
        return _with(f"{cause}, or list them with {option('choices')}", _series(columns, cells))
    listed = (
        path for path in cells if "]." in path and FIELD_OF_NAME.get(_name(path)) == "question" and _varies(cells[path])
    )
    lists = dict.fromkeys(path.partition("[")[0] for path in listed if not _nested_fields(cells))
    readings = {f'the rows are in "{path}"': option("rows", path) for path in islice(lists, 3)}
    if not (lists or columns.fields):
        readings = _readings_by_name(columns, {path: one for path, one in cells.items() if "[" not in path})
    return _with(cause, readings)


def _readings_by_name(columns: Columns, cells: _Cells) -> Readings:
    named = _nested_fields(cells)
    replies = _replies(cells)
    grades = [path for path in cells if _is_grade_name(path) and path not in replies]
    named = {field: paths[0] for field, paths in (("candidate", replies), ("label", grades)) if len(paths) == 1} | named
    if len(replies) > 1:
        return {}
    if "question" in named:
        return {f'"{named["question"]}" is the question': columns.flag(**named)}
    sources = [path for path in cells if _SOURCE.search(_name(path)) and path not in named.values()]
    if "candidate" not in named or len(sources := [named["context"]] if "context" in named else sources) != 1:
        return {}
    case = f'"{named["candidate"]}" must be supported by "{sources[0]}"'
    return {case: f"{option('template', 'grounding')} {columns.flag(**{'context': sources[0]} | named)}"}


def _nested_fields(cells: _Cells) -> dict[str, str]:
    """Return the paths into objects that end in the name of a text or a label."""
    fields = {}
    for path in sorted((path for path in cells if "." in path and "[" not in path), key=len, reverse=True):
        field = FIELD_OF_NAME.get(_name(path), "")
        if _varies(cells[path]) if field in TEXT_FIELDS else field == "label" and not is_prose(cells[path]):
            fields[field] = path
    return fields


def _question_in_json(columns: Columns, rows: Sequence[Row], unused: _Cells) -> None:
    cells = columns.cells(rows, "question")
    if cells and all(isinstance(parse_cell(cell, "{"), dict) for cell in cells) and "question" not in columns.mapping:
        key = columns.keys["question"]
        texts = {one: columns.values[one][:_ROWS] for field, one in columns.keys.items() if field in TEXT_FIELDS}
        readings = _readings_by_name(columns, {**_paths(texts), **{p: v for p, v in unused.items() if "." in p}})
        if isinstance(cells[0], str):
            readings["the model is to see the JSON itself"] = columns.flag(question=key)
        _stop(f'"{key}" must be text, and holds objects ({", ".join(islice(_paths({key: cells}), 10))})', readings)


def _other_type(columns: Columns, rows: Sequence[Row]) -> None:
    """Stop where the labels stand beside options, one of which they may pick."""
    has_choices = any(one and not columns.labels.are_labels(one, spare=1) for one in map(columns.choices_of, rows))
    kind = "choice" if has_choices else "score" if "levels" in columns.names else None
    if not kind or not columns.labels.found or columns.cells(rows, "answer"):
        return
    readings = {"each label picks one": option("type", kind)}
    if all(map(columns.labels.meaning, columns.labels.found)):
        if columns.fields or columns.mapping.keys() & {"label", "choices"} or "candidate" in columns.keys:
            return
        readings["they play no part"] = columns.flag(label=columns.keys["label"])
    raise OtherTypeError(_with("its rows have options beside their labels", readings), kind)


def _places(columns: Columns, rows: Sequence[Row]) -> None:
    """Stop where each label is one of its row's choices, and also the place of another."""
    field = "label" if "label" in columns.keys else "answer"
    pairs = [(word, columns.choices_of(row)) for row in rows if (word := spelling(row.get(columns.keys.get(field))))]
    is_both = all(word in choices and word.isdecimal() and int(word) < len(choices) for word, choices in pairs)
    is_named = columns.mapping.keys() & {"label", "answer"} or (columns.options and columns.options.named)
    if is_both and not is_named and any(choices[int(word)] != word for word, choices in pairs):
        key = columns.keys[field]
        readings = {"they are indexes from 0": columns.flag(index=key), "they are the choices": columns.flag(label=key)}
        _stop(f'the numbers in "{key}" could be choices, or their indexes', readings)


def _first_index(columns: Columns, rows: Sequence[Row]) -> None:
    """Stop where the answers are indexes of choices, and none is 0 or past the last to show where they count from."""
    key = columns.keys.get("answer")
    if key is None or "answer" in columns.mapping or "label" in columns.keys:
        return
    pairs = [(word, columns.choices_of(row)) for row in rows if (word := spelling(get_cell(row, key)))]
    is_inner = all(word.isdecimal() and 0 < int(word) < len(choices) for word, choices in pairs)
    if is_inner and any(word not in choices for word, choices in pairs):
        less_one = f"sum([to_number({as_expression(str(key))}),`-1`])"
        readings = {
            "the first choice is 0": columns.flag(answer=key),
            "the first choice is 1": columns.flag(answer=less_one),
        }
        _stop(f'the indexes in "{key}" could count from 0 or from 1', readings)


def _answers(columns: Columns, rows: Sequence[Row], unused: _Cells) -> None:
    """Stop before an answer is taken as the truth where something else in the file may judge it."""
    keys = columns.keys
    if "candidate" in keys or columns.mapping.keys() & {"answer", "candidate"} or not columns.reads_answers:
        return
    grades = [path for path, cells in unused.items() if _may_grade(path, cells, columns)][:3]
    if "answer" not in keys:
        answer = keys.get("label")
        if normalise_name(answer) == "answer" and "label" not in columns.mapping:
            readings = _judged_by(columns, answer, [path for path in grades if _is_grade_name(path)])
            if readings:
                _stop(
                    f'"{answer}" may be graded by another column',
                    readings | {"it is the truth": columns.flag(label=answer)},
                )
        return

    answer = keys["answer"]
    as_truth = {f'"{answer}" is the right answer, and wrong ones are to be made up': columns.flag(answer=answer)}
    if any(spelling(row.get(answer)) and spelling(row.get(keys.get("label"))) for row in rows):
        label = keys["label"]
        if normalise_name(label) not in _GOLD or answers_are_labels(columns.values[label], columns.labels):
            readings = _judged_by(columns, answer, [label]) | {f'"{answer}" plays no part': columns.flag(answer="")}
            _stop(f'it has both "{answer}" and "{label}"', readings)
        graded = {"candidate": answer} | dict(zip(["label"], grades, strict=False))
        readings = {
            "the candidate is to be checked against that": (
                f"{option('template', 'correctness')} {columns.flag(**graded, context=label)}"
            ),
            f'"{label}" is the right answer, and wrong ones are to be made up': columns.flag(answer=label),
        }
        _stop(f'"{answer}" looks like the candidate, and "{label}" like its reference', readings)
    if {*map(spelling, columns.values.get(answer, ()))} <= REVIEW_WORDS and "accept" in unused:
        readings = {'"accept" holds the option that was picked': columns.flag(label="accept", answer="")}
        _stop(f'"{answer}" only says whether a row was kept', readings)
    if not columns.cells(rows, "answer") or "choices" in keys or "wrong_answer" in keys:
        return
    is_truth = normalise_name(answer) != "answer"
    if replies := _replies(unused) or (_own_texts(unused, rows) if is_truth and grades else []):
        reference = {} if "context" in keys else {"context": answer}
        readings = {}
        for reply in replies[:3]:
            readings |= _judged_by(columns, reply, grades or [""], **reference)
        _stop(f'"{replies[0]}" may be a reply to judge, beside "{answer}"', readings | as_truth)
    if answered := [grade for grade in grades if columns.says_if_answered(rows, grade)]:
        readings = {"that is the label": columns.flag(label=answered[0])}
        _stop(f'"{answered[0]}" says which rows have an answer', readings | as_truth)
    if grades and not is_truth:
        _stop(f'"{answer}" may be graded by "{grades[0]}"', _judged_by(columns, answer, grades) | as_truth)


def _truth_beside_verdicts(columns: Columns, unused: _Cells) -> None:
    """Stop unless the labels are plainly the truth. The file may hold another judge's answers, or the judged ones."""
    if "label" in columns.mapping or "label" not in columns.keys:
        return
    label = str(columns.keys["label"])
    others = [path for path, cells in unused.items() if columns.labels.are_labels(map(spelling, cells), spare=1)][:3]
    name = normalise_name(label)
    is_plain = name in ("label", "answer") or (_TRUTH.search(name) and not _OF_A_JUDGE.search(name))
    if not is_plain or any(name == "answer" or _TRUTH.search(normalise_name(path)) for path in others):
        readings = {f'"{path}" holds the true labels': columns.flag(label=path) for path in (*others, label)}
        _stop("it is not plain which column is the truth", readings | {"none does": columns.flag(label="")})


def _guessed_label(columns: Columns, unused: _Cells) -> None:
    """Stop where a column was taken as the label for its values, and another may be, or its Yes may mean wrong."""
    label = str(columns.keys.get("label", ""))
    if not label or "label" in columns.mapping or normalise_name(label) in _LABEL_NAMES:
        return
    is_verdict = _is_grade_name(label) or _name(label) in FIELD_OF_NAME or _name(label).startswith("is_")
    rivals = [path for path, cells in unused.items() if _is_grade_name(path) and _may_grade(path, cells, columns)]
    if is_verdict and not _name(label).endswith("reviewed"):  # a score beside a verdict is no rival
        rivals = [path for path in rivals if re.search("label(?!s)|human", path.lower())]
    has_reply = "candidate" in columns.keys and not columns.fields

    readings = {f'"{path}" is the label': columns.flag(label=path) for path in (*rivals[:3], label)}
    if has_reply and _NEGATIVE.search(label.lower()) and not columns.labels.named:
        meaning = columns.labels.meaning
        flipped = (f"{text}={'no' if meaning(word) == 'yes' else 'yes'}" for word, text in columns.labels.found.items())
        flags = f"{columns.flag(label=label)} {option('labels', ','.join(flipped))}"
        readings = {f'"{label}" marks the wrong replies': flags} | readings
    if len(readings) > 1 or (has_reply and not is_verdict):
        readings["there are no labels"] = columns.flag(label="")
        _stop(f'"{label}" may not be the label, or its Yes may not mean that the answer is right', readings)


def _series(columns: Columns, cells: _Cells) -> Readings:
    """Return the reading in which columns such as A, B and C, or choice1 and choice2, are a row's choices."""
    names = [as_expression(name) for name in cells if _OPTION_COLUMN.fullmatch(name)]
    flag = columns.flag(choices=f"[{','.join(names)}]")
    return {"each row picks one of them": f"{option('type', 'choice')} {flag}"} if len(names) > 1 else {}


def _judged_by(columns: Columns, reply: object, grades: Sequence[object], **more: object) -> Readings:
    readings = {}
    for grade in map(str, grades):
        words = set(map(spelling, columns.values.get(grade, ())))
        if _NEGATIVE.search(grade.lower()) and not any(map(columns.labels.meaning, words)):
            case = f'"{reply}" is judged, and is wrong wherever "{grade}" is filled in'
            path = as_expression(grade) if grade in columns.values else grade
            readings[case] = columns.flag(candidate=reply, label=f"!{path}", **more)
        else:
            case = f'"{reply}" is judged' + f' by "{grade}"' * bool(grade)
            readings[case] = columns.flag(candidate=reply, label=grade, **more)
    return readings


def _unused_input(columns: Columns, unused: _Cells) -> None:
    """Stop if a text that is left out may be a part of what was asked."""
    names = ("instruction", "input", "context", *["text"] * (columns.keys.get("candidate") == "label"))
    texts = [path for path in unused if _name(path) in names and _varies(unused[path])]
    if texts and "context" not in columns.mapping:
        context = columns.keys.get("context", "")
        shown = _layout(columns, texts) if context else columns.flag(context=texts[0])
        readings = {"the model is to see it": shown, "it plays no part": columns.flag(context=context)}
        _stop(f'the text in "{texts[0]}" is not used, and may be a part of what was asked', readings)


def _unused_text(columns: Columns, rows: Sequence[Row], unused: _Cells) -> None:
    """Stop if a text that is left out may be the reply that is judged."""
    keys = columns.keys
    # A reply of Yes or No beside the truth is a logged prediction.
    is_log = "candidate" in keys or normalise_name(keys.get("label")) in _GOLD
    verdicts = {
        path for path in unused if {*map(spelling, unused[path])} <= PLAIN_LABELS and (is_log or "predict" in path)
    }
    texts = [path for path in _replies(unused) if path not in verdicts]
    if not texts and "candidate" not in keys and _lacks_reply(columns, rows):
        texts = _own_texts(unused, rows, is_graded=_is_grade_name(str(keys["label"])))
    if not texts:
        return

    if sorted(texts) == ["chosen", "rejected"] and "label" not in keys:
        readings = {'"chosen" is right and "rejected" is wrong': columns.flag(answer="chosen", wrong_answer="rejected")}
    elif len(texts) == 1 and "candidate" not in keys:
        readings = {"it is the reply that is judged": columns.flag(candidate=texts[0])}
        if "context" not in keys and not _REPLY.search(_name(texts[0])):
            readings["it is what the question is about"] = columns.flag(context=texts[0], candidate="")
    else:
        readings = {"the model is to see all the texts": _layout(columns, texts)}
    if len(texts) == 1 or all(map(Labels().meaning, columns.labels.found)):  # other labels may compare the replies
        readings["no other text plays a part"] = columns.flag(candidate=keys.get("candidate", ""))
    _stop(f"""the text in "{'" and "'.join(texts[:5])}" is not used, and may be what is judged""", readings)


def _lacks_reply(columns: Columns, rows: Sequence[Row]) -> bool:
    """Return whether yes/no labels stand beside questions that cannot be answered so, or that repeat with both."""
    questions = [str(cell) for cell in columns.cells(rows, "question")]
    if columns.options or not columns.cells(rows, "label"):
        return False
    labels = defaultdict(set)
    for row in rows:
        question, context, label = (
            get_cell(row, columns.keys.get(field)) for field in ("question", "context", "label")
        )
        labels[str(question), str(context)].add(spelling(label))
    conflicts = sum(len(found - {""}) > 1 for found in labels.values())
    return 2 * sum(map(bool, map(OPEN_QUESTION.match, questions))) > len(questions) or 4 * conflicts > len(labels)


def _layout(columns: Columns, texts: Sequence[str]) -> str:
    """Return the options for a template that shows the texts in use and these too."""
    shown = [field for field in ("context", "question", "candidate") if field in columns.keys]
    names = {re.sub(r"\W+", "_", text).strip("_"): text for text in texts}
    layout = "\n".join(f"{name}: {{{name}}}" for name in (*shown, *names))
    template = option("template", json.dumps({"layout": layout}, ensure_ascii=False))
    renamed = {name: text for name, text in names.items() if name != text}
    return f"{template} {columns.flag(**renamed)}" if renamed or columns.mapping else template


def _replies(cells: _Cells) -> list[str]:
    named = (path for path in cells if _REPLY.search(_name(path)) and not _NO_REPLY.search(normalise_name(path)))
    return [path for path in named if _varies(cells[path]) or (path.isalpha() and all(map(is_text, cells[path])))]


def _own_texts(cells: _Cells, rows: Sequence[Row], *, is_graded: bool = False) -> list[str]:
    """Return the columns in which most rows have a text of their own, and whose names do not tell what that is.

    Beside a grade, numbers count too, and so do texts that often repeat.
    """
    unknown = (path for path in cells if not (TELLS_LABEL.search(_name(path)) or _NO_GRADE.search(_name(path))))
    unknown = (path for path in unknown if not GRADE_NAME.search(_name(path).removesuffix("result")))
    texts = (path for path in unknown if _varies(cells[path]) or (is_graded and all(map(is_text, cells[path]))))
    return [path for path in texts if len(set(map(str, cells[path]))) > (0.3 if is_graded else 0.7) * len(rows)]


def _varies(cells: Values) -> bool:
    """Return whether these are texts, and not one word throughout, such as a model's name."""
    is_written = any(isinstance(cell, str | list) and re.search(r"[^\W\d]", str(cell)) for cell in cells)
    return (
        is_written and all(map(is_text, cells)) and (len(set(map(str, cells))) >= min(2, len(cells)) or is_prose(cells))
    )


def _may_grade(path: str, cells: Values, columns: Columns) -> bool:
    words = {spelling(columns.labels.vote(cell)) for cell in cells}
    if not cells or "[...]" in words or is_prose(cells):
        return False
    if _NO_GRADE.search(_name(path)) and not _NEGATIVE.search(_name(path)):
        return False
    is_few = len(words) <= MAX_VALUES and max(map(len, words)) < 40
    if _is_grade_name(path):
        return is_few or all(re.fullmatch(r"[-\d.,/%]+", word) for word in words)
    repeats = 1 < len(words) <= 5 and len(cells) > len(words)
    return is_few and (repeats or (all(map(columns.labels.meaning, words)) and words not in ({"0"}, {"1"})))


def _is_grade_name(path: str) -> bool:
    return bool(GRADE_NAME.search(path.casefold()) or "label" in _name(path))


def _name(path: str) -> str:
    """Return the last name in a path, with an underscore between the words of camel case."""
    return normalise_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.rpartition(".")[2].strip('"') or path))


def _paths(columns: Mapping[object, Values], *, lists: bool = False) -> dict[str, list[object]]:
    """Return the cells by what names each in the option `columns`. An object gives a path for each value in it."""
    paths: dict[str, list[object]] = {}

    def walk(path: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
        if isinstance(value, Mapping) and value and depth < 6:
            for key, inner in islice(value.items(), _MAX_SHOWN):
                yield from walk(f"{path}.{as_expression(str(key))}", inner, depth + 1)
        elif lists and isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield from walk(f"{path}[0]", value[0], depth + 1)
        elif lists or spelling(value):
            yield path, value

    for key, cells in columns.items():
        root = as_expression(str(key))
        for cell in cells:
            for path, value in islice(walk(root, parse_cell(cell, "{"), 0), 200):
                paths.setdefault(str(key) if path == root else path, []).append(value)
    return paths


def _with(cause: str, readings: Readings) -> str:
    return cause + "." + "".join(f"\n  If {display_name(case)}: {options}" for case, options in readings.items())


def _stop(cause: str, readings: Readings) -> None:
    raise ValueError(_with(display_name(cause), readings))
