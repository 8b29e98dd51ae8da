"""Other prompts: whether the lean and its cure outlast a change of words, and whether the cure suits other leans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nasa.backends.local import BASE
from nasa.core.errors import PromptError
from nasa.core.items import Item
from nasa.core.template import Template
from nasa.reports.study import Findings, Table
from nasa.stats.metrics import bias, labels_of
from nasa.workflows.study.context import StudyContext
from nasa.workflows.study.figures import MIN_LEAN, averaged, gain, narrowed, row
from nasa.workflows.study.plan import Items, Plan

_OWN = "as tuned"
_REWORDED = ("Reply to the question below with one word, {yes} or {no}.", "Is it so? Decide, and say {yes} or {no}.")
_LABELS = (("True", "False"), ("Positive", "Negative"))
_CHOICE = Template(instruction="You are given two options and you MUST answer with {yes} or {no}.", yes="A", no="B")
_SIZE = "size of bias"


def sensitivity(study: StudyContext) -> Findings:
    (labs, notes), edits = _variants(study.thinned()), study.with_and_without_deltas()
    found = {(name, kind): own.overall(edits[kind]) for name, own in labs.items() for kind in edits}
    others, lean = [name for name in labs if name != _OWN], found[_OWN, "base"]["bias"][0]
    mean = {kind: {_SIZE: np.mean([found[name, kind][_SIZE] for name in others], axis=0)} for kind in edits}
    claims = [
        gain(f"The {kind} delta helps under other prompts.", *narrowed(mean["base"], mean[kind]))
        for kind in ("paper", "joint")
        if edits[kind] is not BASE
    ]
    if abs(lean) >= MIN_LEAN:
        weakest = min((np.sign(lean) * found[name, "base"]["bias"] for name in others), key=lambda own: own[0])
        claims.insert(
            0, gain("The lean outlasts every change of prompt.", "least bias to the same side", weakest, 0.05)
        )
    table = Table(
        title="Mean over the datasets", rows=tuple(row(own, prompt=n, treatment=k) for (n, k), own in found.items())
    )
    return Findings(claims=tuple(claims), tables=(table,), notes=(*study.about_tuning(), *notes))


def _variants(study: StudyContext) -> tuple[dict[str, StudyContext], tuple[str, ...]]:
    own = study.backend.template
    templates = {_OWN: own, "swapped order": own.swapped()}
    templates |= {f"reworded {n + 1}": own.model_copy(update={"instruction": text}) for n, text in enumerate(_REWORDED)}
    templates |= {f"{yes}/{no}": own.model_copy(update={"yes": yes, "no": no}) for yes, no in _LABELS}
    labs, notes = {}, []
    for name, template in templates.items():
        try:
            if name == _OWN or template != own:
                labs[name] = study.with_template(template)
        except PromptError as error:
            notes.append(f"{name} is left out. {error}")
    return labs, tuple(notes)


def other_biases(study: StudyContext) -> Findings:
    labs, labels = _variants(thin := study.thinned())[0], labels_of(study.plan.validation)
    leans = {name: bias(own.predict(study.plan.validation).logit, labels) for name, own in labs.items()}
    prompt = _OWN if leans[_OWN] <= -MIN_LEAN else min(leans, key=leans.__getitem__)
    if leans[prompt] <= -MIN_LEAN:
        towards_yes = _cure(labs[prompt], "Yes", f"A lean towards Yes, with the prompt {prompt}")
    else:
        towards_yes = Findings(
            notes=(f"The model leans Yes under none of {len(labs)} prompts, so that is not judged.",)
        )
    tests = {name: own for name, items in thin.plan.tests.items() if len(own := _choices(items)) > 1}
    choices = Plan(_choices(study.plan.train), _choices(study.plan.validation), tests)
    if not tests or min(len(choices.train), len(choices.validation)) < 2:
        return towards_yes + Findings(notes=("There are too few items of each label to make two-way choices from.",))
    choosing = study.with_template(_CHOICE, choices)
    side = "option B" if choosing.sign > 0 else "option A"
    return towards_yes + _cure(choosing, side, "Two-way choices, where A counts as Yes")


def _cure(study: StudyContext, side: str, title: str) -> Findings:
    """It is judged on the datasets that share the tuning rows' lean. The others show what the cure costs elsewhere."""
    treatments, tests = study.with_and_without_deltas(), study.plan.tests
    leaning = [name for name, own in tests.items() if study.sign * study.measure(own)["bias"][0] >= MIN_LEAN]
    groups = {"that lean": leaning, "the others": [name for name in tests if name not in leaning]}
    found = {
        (group, kind): averaged(study.measure(tests[name], edits) for name in names)
        for group, names in groups.items()
        for kind, edits in treatments.items()
        if names
    }
    rows = tuple(row(own, datasets=", ".join(groups[group]), treatment=kind) for (group, kind), own in found.items())
    table = Table(title=title, rows=rows)
    if not leaning:
        return Findings(tables=(table,), notes=(f"No dataset shows a lean towards {side}, so that is not judged.",))
    claims = tuple(
        gain(
            f"The {kind} tuner also cuts a lean towards {side}.",
            *narrowed(found["that lean", "base"], found["that lean", kind]),
        )
        for kind in ("paper", "joint")
    )
    about = (f"It is judged on the {len(leaning)} of {len(tests)} datasets that lean so.", *study.about_tuning())
    return Findings(claims=claims, tables=(table,), notes=tuple(f"{title}. {own}" for own in about))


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
