"""Worked examples: some of the labelled rows go into the prompt, and take no part in the fit or in its test."""

from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from nasa.core.errors import DataError, PromptError, explain
from nasa.core.items import Item, group_keys
from nasa.core.template import Template
from nasa.core.text import option
from nasa.data.dataset import Dataset
from nasa.workflows.sampling import shuffled


def take_examples(data: Dataset, count: int | None, seed: int) -> tuple[list[Item], Dataset]:
    """Draw rows from different groups, half of each label. Return them, and the rows of all other groups."""
    if not count:
        return [], data
    groups = group_keys(data.items)
    random = np.random.default_rng(seed)
    room: dict[object, int] = {True: count // 2, False: count - count // 2}
    taken: dict[str, Item] = {}
    for item, group in shuffled(zip(data.items, groups, strict=True), random):
        if room.get(item.label) and group not in taken:
            room[item.label] -= 1
            taken[group] = item
    rest = tuple(item for item, group in zip(data.items, groups, strict=True) if group not in taken)
    if len(taken) < count or len(rest) < len(data.items) / 2:
        raise DataError(f"{data.name} has too few labelled rows to spare {count}. Lower {option('examples')}.")
    return shuffled(taken.values(), random), replace(data, items=rest)


def with_examples(template: Template, items: list[Item]) -> Template:
    examples = [template.values(item) | {"label": item.label} for item in items]
    try:
        return Template.model_validate(dict(template) | {"examples": examples})
    except ValidationError as error:
        raise PromptError(f"The template cannot take {option('examples')}: {explain(error)}.") from error
