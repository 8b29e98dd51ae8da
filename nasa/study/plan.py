"""Which rows a study tunes and tests on. Planning needs no model, so bad data is refused before one loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nasa.data.dataset import Dataset, gather, read_file, require_both_labels
from nasa.data.items import Item
from nasa.data.splits import LEAST_OF_EACH_LABEL, group_keys, split, unseen
from nasa.errors import DataError
from nasa.options import StudyOptions

Items = tuple[Item, ...]


@dataclass(frozen=True)
class Plan:
    train: Items
    validation: Items
    tests: Mapping[str, Items]
    train_name: str = ""
    warnings: tuple[str, ...] = ()


def plan(data: Sequence[Path], train: Sequence[Path], options: StudyOptions) -> Plan:
    tuning, datasets = options.gather(train or None, "tune"), _datasets(data, options)
    for dataset in (tuning, *datasets):
        require_both_labels(dataset, "study")
    tuning = replace(tuning, items=sample(tuning.items, options.train_items, options.seed))
    everything = Dataset(tuple(item for own in datasets for item in own.items), "the test data", 0)
    splits, tests = split(tuning, everything, options.seed), {}
    warnings = [warning for own in (tuning, *datasets) for warning in own.warnings]
    for own in datasets:
        fresh = unseen(own.items, splits.seen)
        if repeats := len(own.items) - len(fresh):
            warnings.append(f"{repeats} items of {own.name} repeat questions that are tuned on, and are left out.")
        tests[own.name] = items = sample(fresh, options.items, options.seed)
        if min(yes := sum(item.label is True for item in items), len(items) - yes) < LEAST_OF_EACH_LABEL:
            raise DataError(
                f"Too few rows to study: {own.name} gives {yes} Yes and {len(items) - yes} No items to test on, and "
                f"at least {LEAST_OF_EACH_LABEL} of each are needed. Give more rows, or raise --items."
            )
    return Plan(splits.train, splits.validation, tests, tuning.name, tuple(warnings))


def sample(items: Sequence[Item], count: int, seed: int) -> Items:
    """About `count` items at random, since a file may be sorted. The items of one question stay together."""
    groups: dict[str, list[Item]] = {}
    for key, item in zip(group_keys(items), items, strict=True):
        groups.setdefault(key, []).append(item)
    waiting, chosen = list(groups.values()), list[Item]()
    for index in np.random.default_rng(seed).permutation(len(waiting)):
        if len(chosen) < count:
            chosen += waiting[index]
    return tuple(chosen)


def _datasets(paths: Sequence[Path], options: StudyOptions) -> list[Dataset]:
    """One for each file. Without files, one for each topic of the built-in set."""
    if paths:
        names_differ = len({path.name for path in paths}) == len(paths)
        names = {path: path.name if names_differ else str(path) for path in paths}
        return [read_file(path, options.limit, name, options.columns) for path, name in names.items()]
    items = gather(None).items
    topics = {
        name: tuple(own for own in items if own.domain == name) for name in dict.fromkeys(i.domain for i in items)
    }
    return [Dataset(own[: options.limit], f"built-in {topic}", len(own)) for topic, own in topics.items()]
