"""Which rows an alignment uses for what. Planning needs no model, so bad data is refused before one loads."""

from dataclasses import dataclass

from nasa.core.errors import DataError, OptionError
from nasa.core.items import Item
from nasa.core.options import AlignOptions
from nasa.data.builtin.short_answers import short_answer_items
from nasa.data.dataset import Data, Dataset, gather, require_both_labels
from nasa.data.splits import Splits, split
from nasa.stats.budget import items_needed

MOST_HARM_QUESTIONS = 200
_LEAST_TO_RECENTRE = 20


@dataclass(frozen=True)
class Tuning:
    splits: Splits
    harm_questions: tuple[Item, ...]


@dataclass(frozen=True)
class Recentring:
    data: Dataset
    test: Dataset | None


def plan(data: Data, test: Data, harm_data: Data, options: AlignOptions, *, from_delta: bool) -> Tuning | Recentring:
    dataset, held_out = options.gather(data, "tune"), options.gather_test(test)
    if options.recentre:
        return _recentring(dataset, held_out)
    if from_delta:
        raise OptionError("A delta cannot be tuned further. Align its base without it, or recentre it.")
    budgets = {False: options.max_false_accept, True: options.max_false_reject}
    needs = {label: items_needed(budget) for label, budget in budgets.items() if budget}
    splits = split(dataset, held_out, options.seed, tuning=options.method != "calibrate", budget_needs=needs)
    return Tuning(splits, _harm_questions(harm_data))


def _recentring(data: Dataset, test: Dataset | None) -> Recentring:
    if len(data.items) < _LEAST_TO_RECENTRE:
        raise DataError(
            f"Too few rows to recentre: {data.name} gives {len(data.items)} items, and at least "
            f"{_LEAST_TO_RECENTRE} are needed. A few hundred work well."
        )
    if test:
        require_both_labels(test, "test")
    return Recentring(data, test)


def _harm_questions(data: Data) -> tuple[Item, ...]:
    if data is None:
        return tuple(short_answer_items())
    dataset = gather(data, MOST_HARM_QUESTIONS)
    questions = tuple(item for item in dataset.items if item.references and item.label is not False)
    if not questions:
        raise DataError(f'The harm check needs rows with a "question" and its "answer", and {dataset.name} has none.')
    return questions[:MOST_HARM_QUESTIONS]
