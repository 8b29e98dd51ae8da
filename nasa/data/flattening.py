"""Turning records that hold rows, chat messages or scored targets into flat rows."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import NoneType
from typing import Any

from nasa.core.text import tool_speaker
from nasa.data.cells import Row, as_list, as_texts, get_cell, is_text, parse_cell, to_python
from nasa.data.columns import Columns
from nasa.data.labels import Labels, spelling
from nasa.data.names import GRADE_NAME, NESTED_NAMES, display_name, normalise_name
from nasa.data.readers.state import ReadState

Place = int | str
"""A row's number, or a number such as "3.2" for the second row that is nested in the third."""
Record = tuple[Place, object]
Records = Iterator[Record]
_Turn = tuple[str, str]
"""A speaker, and what they said."""
_MAX_NESTING = 3
_CALLS = ("function_call", "custom_tool_call", "tool_use")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_result")
"""The types of the blocks and entries in which OpenAI and Anthropic write a tool's call and its result."""
_SPEAKERS = {
    **dict.fromkeys(("gpt", "model", "bot", "ai"), "assistant"),
    "human": "user",
    "developer": "system",
    "function": "tool",
}


def flatten(records: Records, state: ReadState) -> Records:
    columns = state.columns
    for place, record in records:
        if not isinstance(record, Mapping):
            yield place, record
            continue
        has_parts = _has_parts(record)
        for inner_place, row in _unnest(place, record, state) if has_parts else [(place, record)]:
            try:
                flat = columns.evaluated(row)
            except ValueError as error:
                raise state.row_error(inner_place, str(error)) from error
            is_nested = has_parts if flat is record else _has_parts(flat)
            yield inner_place, _from_scores(_from_chat(flat, state), columns.labels) if is_nested else flat


def _has_parts(row: Row) -> bool:
    return any(map(_may_have_parts, row.values()))


def _may_have_parts(cell: object) -> bool:
    return cell.startswith(("[{", "[\n")) if isinstance(cell, str) else not isinstance(cell, (int, float, NoneType))


def _unnest(place: Place, row: Row, state: ReadState) -> Iterator[tuple[Place, Row]]:
    """Yield the rows that a row holds, each with the outer row's other columns, such as the passage they share."""
    if (key := _nested_key(row, state.columns, _MAX_NESTING)) is None:
        yield place, row
        return
    shared = dict(row)
    entries = to_python(shared.pop(key))
    state.check_rows(len(entries))
    ids = [name for name in shared if state.columns.field_of(name) == "id"]
    beside = {
        "answer" if normalise_name(name) == "answers" else name: shared.pop(name)
        for name, cell in list(shared.items())
        if normalise_name(name) in ("labels", "answers") and isinstance(cell, list) and len(cell) == len(entries)
    }
    for index, entry in enumerate(entries):
        own = {name: f"{row[name]}.{index + 1}" for name in ids} | {name: beside[name][index] for name in beside}
        if key == "completions" and "labels" in beside:  # a step follows the earlier ones
            own = {"context": entries[:index], "response": entry} | own
        else:
            own.update(entry if isinstance(entry, Mapping) else {"question": entry})
        yield from _unnest(f"{place}.{index + 1}", shared | own, state)


def _nested_key(row: Row, columns: Columns, depth: int) -> object:
    """Return the key of the list of rows in a row that asks no question of its own, or None."""
    firsts = {
        key: cell[0]
        for key, raw in row.items()
        if isinstance(cell := to_python(raw), list) and cell and key not in (*columns.fields, *columns.mapping.values())
    }
    if {"completions", "labels"} <= firsts.keys() and len(row["completions"]) == len(row["labels"]):
        return "completions"
    if not firsts or not depth or "question" in map(normalise_name, row):
        return None
    asks = columns.count_fields(key for key in row if normalise_name(key) not in NESTED_NAMES)
    for key, first in firsts.items():
        name = normalise_name(key)
        if not isinstance(first, Mapping):
            if name == "questions":
                return key
        elif name in NESTED_NAMES or not asks:
            names = first.keys() - {"text"} if asks and name == "paragraphs" else first
            if columns.count_fields(names) or _nested_key(first, columns, depth - 1) is not None:
                return key
    return None


def _from_chat(row: Row, state: ReadState) -> Row:
    """Take the user's last turn as the question, the last message after it as the reply, and the rest as the context.

    The reply is the answer, unless the row has a label or an answer of its own. Then it is what that judges.
    """
    columns = state.columns
    if isinstance(row.get("question"), str) or (columns.fields and "question" not in columns.fields):
        return row
    named = columns.mapping.get("question")
    for key in [named] if named in row else row:
        may_be_chat = _may_have_parts(row[key]) and columns.field_of(key) == "question"
        messages: Any = parse_cell(get_cell(row, key)) if may_be_chat else []
        turns = _turns(messages)
        if asked := [index for index, (speaker, _) in enumerate(turns) if speaker == "user"]:
            break
    else:
        return row
    flat = {**row, key: turns.pop(asked[-1])[1]}
    if turns[asked[-1] :] and turns[-1][0] == "assistant":
        reply = messages[-1]
        grades = {name: reply[name] for name in reply if name == "label" or GRADE_NAME.search(str(name))}
        flat = grades | flat
        is_judged = {"label", "answer"} & set(map(columns.field_of, flat)) and "answer" not in columns.mapping.values()
        flat.setdefault("response" if is_judged else "answer", turns.pop()[1])
    if lines := [f"{speaker}: {text}" if speaker else text for speaker, text in turns if speaker != "system"]:
        context = {columns.field_of(name): name for name in row}.get("context", "context")
        flat[context] = [*as_list(row.get(context)), *lines]
    if any(speaker == "system" for speaker, _ in turns):
        state.warn(
            f'The system messages in "{display_name(key)}" of {state.name} are not used. A template can hold one.'
        )
    return flat


def _turns(messages: object) -> list[_Turn]:
    """Return the speaker and the text of each message, or nothing if this is no chat in text."""
    with suppress(ValueError, TypeError, AttributeError):  # these are what any other shape raises
        if isinstance(messages, list):
            return list(map(_turn, messages))
    return []


def _turn(message: Row) -> _Turn:
    """Return a message's speaker and text. Calls of tools and their results are written as in a request's input."""
    speaker = str(message.get("role") or message.get("from") or message.get("type")).casefold()
    speaker = _SPEAKERS.get(speaker, speaker)
    if speaker in ("tool", *_RESULTS):
        return "", _result_line(message)
    if speaker in _CALLS:
        return "assistant", _call_line(message)

    blocks = as_list(message.get("content", message.get("value", message.get("parts"))))
    kinds = [block.get("type") if isinstance(block, Mapping) else None for block in blocks]
    lines = [
        _call_line(block) if kind in _CALLS else _result_line(block) if kind in _RESULTS else block
        for block, kind in zip(blocks, kinds, strict=True)
    ]
    calls = list(map(_call_line, filter(None, [*(message.get("tool_calls") or ()), message.get("function_call")])))
    has_only_results = not calls and any(kinds) and set(kinds) <= {None, *_RESULTS}
    return "" if has_only_results else speaker, "\n".join(as_texts([*lines, message.get("refusal"), *calls]))


def _call_line(block: Row) -> str:
    call = next(one for one in (block.get("function"), block.get("custom"), block) if isinstance(one, Mapping))
    name = call.get("name") or call.get("function") or "a tool"
    arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
    return f"{tool_speaker(name, _call_id(block))}: {_as_said(arguments)}"


def _result_line(block: Row) -> str:
    speaker = tool_speaker(None, _call_id(block) or block.get("name"))
    return f"{speaker}: {_as_said(block.get('content', block.get('output')))}"


def _call_id(block: Row) -> object:
    return next(filter(None, map(block.get, ("call_id", "tool_call_id", "tool_use_id", "id"))), None)


def _as_said(value: object) -> str:
    is_plain = not isinstance(value, Mapping) and is_text(value)
    return "\n".join(as_texts(value)) if is_plain else json.dumps(value, ensure_ascii=False, default=str)


def _from_scores(row: Row, labels: Labels) -> Row:
    """Take the target with the best score as the label or, if the targets are no labels, as the right choice."""
    flat = dict(row)
    targets = to_python(flat.pop("multiple_choice_targets", None))
    marks = to_python(flat.pop("multiple_choice_scores", None))
    scores = flat.pop("target_scores", None)
    if isinstance(targets, list) and isinstance(marks, list) and targets:
        scores = dict(zip(map(str, targets), marks, strict=False))
    if not isinstance(scores, Mapping):
        return row
    try:
        scores = {target: float(score) for target, score in scores.items() if score is not None}
    except (TypeError, ValueError, OverflowError):
        return row
    top = max(scores.values(), default=0)
    best = [target for target, score in scores.items() if score == top]
    words = list(map(spelling, scores))
    if not best or labels.are_labels(words, spare=1) or not labels.named.keys().isdisjoint(words):
        return flat | {"target_scores": best[0] if len(best) == 1 else None}
    flat.pop("target", None)  # it repeats or explains the best choice
    return flat | {"choices": list(scores), "answer": best[0], "aliases": best[1:]}
