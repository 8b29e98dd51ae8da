"""Worked examples: some of the labelled rows go into the prompt, and take no part in the fit or in its test."""

from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from nasa.core.errors import DataError, PromptError, explain
from nasa.core.items import Item, group_keys
from nasa.core.template import Template
from nasa.core.text import option
from nasa.data.dataset import Dataset


def take_examples(data: Dataset, count: int | None, seed: int) -> tuple[list[Item], Dataset]:
    """Draw rows from different groups, half of each label. Return them, and the rows of all other groups."""
    if not count:
        return [], data
    groups = group_keys(data.items)
    random = np.random.default_rng(seed)
    room = {True: count // 2, False: count - count // 2}
    taken: dict[str, Item] = {}
    for row in random.permutation(len(groups)):
        label = data.items[row].label
        if isinstance(label, bool) and room[label] and groups[row] not in taken:
            room[label] -= 1
            taken[groups[row]] = data.items[row]
    rest = tuple(item for item, group in zip(data.items, groups, strict=True) if group not in taken)
    if len(taken) < count or len(rest) < len(data.items) / 2:
        raise DataError(f"{data.name} has too few labelled rows to spare {count}. Lower {option('examples')}.")
    shown = list(taken.values())
    return [shown[row] for row in random.permutation(count)], replace(data, items=rest)


def with_examples(template: Template, items: list[Item]) -> Template:
    examples = [template.values(item) | {"label": item.label} for item in items]
    try:
        return Template.model_validate(dict(template) | {"examples": examples})
    except ValidationError as error:
        raise PromptError(f"The template cannot take {option('examples')}: {explain(error)}.") from error
