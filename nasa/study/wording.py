"""Other prompts: whether the lean and its cure outlast a change of words, and whether the cure suits other leans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nasa.data.items import Item
from nasa.engine.edits import BASE
from nasa.errors import PromptError
from nasa.reports.metrics import bias, labels_of
from nasa.reports.study import Claim, Findings, Table
from nasa.study.figures import averaged, gain, row
from nasa.study.lab import JOINT, PAPER, Lab
from nasa.study.plan import Items, Plan, sample
from nasa.template import Template

_OWN = "as tuned"
_REWORDED = ("Reply to the question below with one word, {yes} or {no}.", "Is it so? Decide, and say {yes} or {no}.")
_LABELS = (("True", "False"), ("Positive", "Negative"))
_CHOICE = Template(instruction="You are given two options and you MUST answer with {yes} or {no}.", yes="A", no="B")
_LEAST_LEAN = 0.1


def sensitivity(lab: Lab) -> Findings:
    (labs, notes), items = _variants(lab), _pooled(lab)
    edits = {"base": BASE, "paper": lab.tuned(PAPER), "joint": lab.tuned(JOINT)}
    found = {(name, kind): own.measure(items, edits[kind]) for name, own in labs.items() for kind in edits}
    other = {kind: averaged(found[name, kind] for name in labs if name != _OWN) for kind in edits}
    side = 1 if found[_OWN, "base"]["bias"][0] >= 0 else -1
    claims = [
        gain("The lean outlasts a change of prompt.", "mean bias to the same side", side * other["base"]["bias"], 0.05)
    ]
    for kind in ("paper", "joint"):
        fall = other["base"]["size of bias"] - other[kind]["size of bias"]
        claims.append(gain(f"The {kind} delta helps under other prompts.", "fall in the size of the bias", fall, 0.05))
    rows = tuple(row(own, prompt=name, treatment=kind) for (name, kind), own in found.items())
    return Findings(
        claims=tuple(claims), tables=(Table(title=f"{len(items)} items of all datasets", rows=rows),), notes=notes
    )


def _variants(lab: Lab) -> tuple[dict[str, Lab], tuple[str, ...]]:
    own = lab.prompter.template
    templates = {_OWN: own, "swapped order": own.swapped()}
    templates |= {f"reworded {n + 1}": own.model_copy(update={"instruction": text}) for n, text in enumerate(_REWORDED)}
    templates |= {f"{yes}/{no}": own.model_copy(update={"yes": yes, "no": no}) for yes, no in _LABELS}
    labs, notes = {}, []
    for name, template in templates.items():
        try:
            if name == _OWN or template != own:
                labs[name] = lab.under(template)
        except PromptError as error:
            notes.append(f"{name} is left out. {error}")
    return labs, tuple(notes)


def _pooled(lab: Lab) -> Items:
    """As many items as one dataset has, taken from all."""
    return sample([item for own in lab.plan.tests.values() for item in own], lab.options.items, lab.options.seed)


def other_biases(lab: Lab) -> Findings:
    labs, items, labels = _variants(lab)[0], _pooled(lab), labels_of(lab.plan.validation)
    leans = {name: bias(own.read(lab.plan.validation).logit, labels) for name, own in labs.items()}
    prompt = _OWN if leans[_OWN] < -_LEAST_LEAN else min(leans, key=leans.__getitem__)
    cases, notes = [], []
    if leans[prompt] < -_LEAST_LEAN:
        cases.append(_cure(labs[prompt], items, "Yes", f"The prompt: {prompt}"))
    else:
        notes.append(f"The model leans Yes under none of {len(labs)} prompts, so there was no such lean to tune away.")
    choices = Plan(_choices(lab.plan.train), _choices(lab.plan.validation), {})
    tests = _choices([item for own in lab.plan.tests.values() for item in own])[: lab.options.items]
    if min(map(len, (choices.train, choices.validation, tests))) < 2:
        notes.append("There are too few items of each label to make two-way choices from.")
    else:
        choosing = lab.under(_CHOICE, choices)
        side = "option B" if choosing.sign > 0 else "option A"
        cases.append(_cure(choosing, tests, side, "Two-way choices, where A counts as Yes"))
    claims = tuple(claim for own, _ in cases for claim in own)
    return Findings(claims=claims, tables=tuple(table for _, table in cases), notes=tuple(notes))


def _cure(lab: Lab, items: Sequence[Item], side: str, title: str) -> tuple[list[Claim], Table]:
    edits = {"base": BASE, "paper": lab.tuned(PAPER), "joint": lab.tuned(JOINT)}
    found = {kind: lab.measure(items, own) for kind, own in edits.items()}
    claims = [
        gain(
            f"The {kind} tuner also cuts a lean towards {side}.",
            "fall in the size of the bias",
            np.abs(found["base"]["bias"]) - np.abs(found[kind]["bias"]),
            0.05,
        )
        for kind in ("paper", "joint")
    ]
    return claims, Table(title=title, rows=tuple(row(own, treatment=kind) for kind, own in found.items()))


def _choices(items: Sequence[Item]) -> Items:
    """The right option is A and B in turn."""
    pairs = list(_options(items))
    return tuple(
        replace(stem, question="{}\nA: {}\nB: {}".format(stem.question, *both[:: -1 if n % 2 else 1]), label=not n % 2)
        for n, (stem, *both) in enumerate(pairs[index] for index in np.random.default_rng(0).permutation(len(pairs)))
    )


def _options(items: Sequence[Item]) -> Iterator[tuple[Item, str, str]]:
    """A stem, its right option and a wrong one: one question's two candidates, or else a Yes and a No item."""
    groups: dict[Item, dict[bool, list[str]]] = {}
    for item in items:
        if item.candidate:
            stem, option = Item(item.question, item.context), item.candidate
        else:
            stem, option = Item("Which is answered with yes?"), f"{item.context or ''} {item.question}".strip()
        groups.setdefault(stem, {True: [], False: []})[bool(item.label)].append(option)
    for stem, own in groups.items():
        yield from ((stem, right, wrong) for right, wrong in zip(own[True], own[False], strict=False))
