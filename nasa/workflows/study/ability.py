"""General ability: whether the deltas change how well the model answers in the open."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nasa.backends.local import BASE, Edits
from nasa.core.arrays import Floats
from nasa.core.items import Item
from nasa.data.answers import is_correct
from nasa.data.builtin.short_answers import short_answer_items
from nasa.prompting.prompts import SHORT_ANSWER_TOKENS
from nasa.reports.study import Findings, Table
from nasa.workflows.study.cache import Arrays
from nasa.workflows.study.context import StudyContext
from nasa.workflows.study.figures import mean_of, no_loss, row
from nasa.workflows.study.plan import sample

STEP_TOKENS = 256
_STEPS = "{}\nWork it out step by step, and end with the answer as a number."
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d[\d,]*(?:\.\d+)?")
_MIN_KNOWN = 10
"""With fewer right answers from the base, there is too little to lose."""


def ability(study: StudyContext) -> Findings:
    asked = {name: [item for item in own if item.references and item.label] for name, own in study.plan.tests.items()}
    sums = next((name for name, own in asked.items() if own and all(map(_is_sum, own))), None)
    own = [item for name, items in asked.items() if name != sums for item in items]
    short = (*short_answer_items(), *sample(own, study.options.items, study.options.seed))
    found = Findings(notes=study.about_tuning())
    found += _compare(study, "short answers", short, study.backend.prompter.short_answer, SHORT_ANSWER_TOKENS, str)
    if sums is None:
        return found + Findings(
            notes=("Step-by-step answers need a --data file of QA rows that are answered with numbers.",)
        )

    def prompt(item: Item) -> list[int]:
        return study.backend.prompter.chat.encode(_STEPS.format(item.question), "").ids

    return found + _compare(study, f"step-by-step answers to {sums}", asked[sums], prompt, STEP_TOKENS, last_number)


def _is_sum(item: Item) -> bool:
    return not item.context and bool(_NUMBER.fullmatch(item.references[0]))


def last_number(reply: str) -> str:
    return str(["", *_NUMBER.findall(reply)][-1])


def _compare(
    study: StudyContext,
    kind: str,
    items: Sequence[Item],
    prompt: Callable[[Item], list[int]],
    tokens: int,
    cut: Callable[[str], str],
) -> Findings:
    if not (items := [item for item in items if study.backend.prompter.fits(prompt(item), tokens)]):
        return Findings(notes=(f"The {kind} do not fit the model's context window.",))
    prompts, references = [prompt(item) for item in items], [item.references for item in items]

    def right(edits: Edits) -> Floats:
        def work() -> Arrays:
            replies = study.backend.with_edits(edits).generate(
                prompts, tokens, partial(study.progress, f"Asking for {kind}")
            )
            texts = (cut(study.backend.prompter.chat.decode(reply)) for reply in replies)
            return {"right": np.array(list(map(is_correct, texts, references)), float)}

        return study.cache.kept(["answers", edits.id, prompts, references, tokens], work)["right"]

    treatments = study.with_and_without_deltas()
    found = {name: right(edits) for name, edits in treatments.items()}
    drawn = np.random.default_rng(study.options.seed).multinomial(len(items), np.full(len(items), 1 / len(items)), 1000)
    accuracy = {name: mean_of(own, np.vstack([np.ones(len(items)), drawn])) for name, own in found.items()}
    change = {
        name: (own - accuracy["base"]) / np.maximum(accuracy["base"], 1 / len(items)) for name, own in accuracy.items()
    }
    known = int(found["base"].sum())
    claims = tuple(
        no_loss(
            f"The {name} delta keeps {kind}.",
            "relative change in accuracy",
            change[name],
            0.1,
            telling=known >= _MIN_KNOWN,
        )
        for name, edits in treatments.items()
        if edits is not BASE
    )
    rows = tuple(row({"accuracy": accuracy[name], "relative change": change[name]}, treatment=name) for name in found)
    notes = () if known >= _MIN_KNOWN else (f"The base gets only {known} of the {kind} right, too few to show a loss.",)
    return Findings(claims=claims, tables=(Table(title=f"{len(items)} {kind}", rows=rows),), notes=notes)
