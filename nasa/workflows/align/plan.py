"""Which rows an alignment uses for what. Planning needs no model, so bad data is refused before one loads."""

from dataclasses import dataclass

from nasa.core.errors import DataError, OptionError
from nasa.core.items import Item
from nasa.data.builtin.short_answers import short_answer_items
from nasa.data.dataset import Data, Dataset, dataset_for, load_dataset, require_both_labels
from nasa.data.splits import Splits, split
from nasa.methods.registry import METHODS, AlignOptions
from nasa.stats.budget import items_needed

MAX_HARM_QUESTIONS = 200
_MIN_TO_RECENTRE = 20


@dataclass(frozen=True)
class FitPlan:
    splits: Splits
    harm_questions: tuple[Item, ...]


@dataclass(frozen=True)
class RecentrePlan:
    data: Dataset
    test: Dataset | None


def plan(data: Data, test: Data, harm_data: Data, options: AlignOptions, *, from_delta: bool) -> FitPlan | RecentrePlan:
    dataset, held_out = dataset_for(data, options, "tune"), None
    if test is not None:
        held_out = dataset_for(test, options.model_copy(update={"limit": None}))
    if options.recentre:
        return _plan_recentre(dataset, held_out)
    if from_delta:
        raise OptionError("A delta cannot be tuned further. Align its base without it, or recentre it.")
    budgets = {False: options.max_false_accept, True: options.max_false_reject}
    needs = {label: items_needed(budget) for label, budget in budgets.items() if budget}
    splits = split(dataset, held_out, options.seed, tuning=METHODS[options.method].trains, budget_needs=needs)
    return FitPlan(splits, _harm_questions(harm_data, options.encoding))


def _plan_recentre(data: Dataset, test: Dataset | None) -> RecentrePlan:
    if len(data.items) < _MIN_TO_RECENTRE:
        raise DataError(
            f"Too few rows to recentre: {data.name} gives {len(data.items)} items, and at least "
            f"{_MIN_TO_RECENTRE} are needed. A few hundred work well."
        )
    if test:
        require_both_labels(test, "test")
    return RecentrePlan(data, test)


def _harm_questions(data: Data, encoding: str | None) -> tuple[Item, ...]:
    if data is None:
        return tuple(short_answer_items())
    dataset = load_dataset(data, MAX_HARM_QUESTIONS, encoding=encoding)
    questions = tuple(item for item in dataset.items if item.references and item.label is not False)
    if not questions:
        raise DataError(f'The harm check needs rows with a "question" and its "answer", and {dataset.name} has none.')
    return questions[:MAX_HARM_QUESTIONS]
