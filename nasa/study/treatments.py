"""The experiments on treatments: each tuner beside the baselines and LoRA, the ablations, and general ability."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from nasa.backends.local import BASE, Edits, Lora
from nasa.core.items import Item
from nasa.data.answers import is_correct
from nasa.data.builtin import short_answer_items
from nasa.methods.head_tuning import Paper
from nasa.prompting.prompter import SHORT_ANSWER_TOKENS
from nasa.reports.study import Table
from nasa.stats.calibration import calibrated_loss, fit_calibration, sigmoid
from nasa.stats.metrics import labels_of
from nasa.study.context import (
    HEAD_COUNTS,
    JOINT,
    PAPER,
    PAPER_NO_STOPPING,
    Arrays,
    Items,
    StudyContext,
    Variant,
    digest,
    sample,
)
from nasa.study.figures import RESAMPLES, Results, Samples, averaged, cuts_bias, gain, mean_of, measure, no_loss, table

_RATES = (2e-4, 1e-3)
"""The learning rates tried: LoRA's usual one, and one for a small training set. The validation loss chooses."""
_CONTENT_FREE = ("N/A", "[MASK]", "?")
_UNTUNED_BASELINES = ("fitted threshold", "content-free calibration", "batch calibration", "both label orders")
_ABLATIONS = {
    "heads by effect": (Variant(Paper(), "effect"), "Heads chosen by NAS do better than heads chosen by effect."),
    "random heads": (Variant(Paper(), "random"), "Heads chosen by NAS do better than random ones."),
    "queries only": (Variant(Paper(keys=False)), "Tuning the keys as well as the queries helps."),
    "no cancelling": (Variant(Paper(cancelling=False)), "Cancelling updates that raise NAS helps."),
    "no early stopping": (PAPER_NO_STOPPING, "Stopping early helps."),
}
STEP_TOKENS = 256
_NUMBER = re.compile(r"(?:(?<![\w)])-)?\d[\d,]*(?:\.\d+)?")
_MIN_KNOWN = 10
"""The fewest right answers from the base at which a loss could show."""


def main_table(study: StudyContext) -> Results:
    edits = study.treatments()
    adapter, about_lora = lora(study)
    results = {name: _measure_treatments(study, items, edits, adapter) for name, items in study.tests.items()}
    mean = {name: averaged(result[name] for result in results.values()) for name in next(iter(results.values()))}
    for title, result in [("Mean over the datasets", mean), *results.items()]:
        yield table(title, result, "treatment")
    yield from study.tuning_notes()
    yield about_lora

    base = mean["base"]
    paper = mean["paper"]
    served = mean["joint + calibration"]
    yield gain("The model says No too often.", "bias", base["bias"], 0.05)
    yield cuts_bias("The paper's tuning narrows the gap.", base, paper)
    if base["bias"][0] > 0:
        yield gain("The paper's tuning raises F1.", "rise in F1", paper["f1"] - base["f1"], 0.02)
    else:
        yield "A rise in F1 is claimed only for a model that leans No, so it is not judged."
    yield gain("The paper's tuning improves calibration.", "fall in ECE", base["ece"] - paper["ece"], 0.02)
    best = max(_UNTUNED_BASELINES, key=lambda name: mean[name]["accuracy"][0])
    for name, metrics in [("The paper's tuning", paper)] * (edits["paper"] is not BASE) + [("Joint tuning", served)]:
        lead = metrics["accuracy"] - mean[best]["accuracy"]
        yield gain(f"{name} beats every rival that tunes nothing.", f"lead in accuracy over {best}", lead, 0.02)
    lead = served["auroc"] - mean["LoRA"]["auroc"]
    yield gain("Joint tuning ranks items better than LoRA.", "lead in AUROC", lead, 0.02)


def _measure_treatments(
    study: StudyContext, items: Items, edits: dict[str, Edits], adapter: Edits
) -> dict[str, Samples]:
    def calibrated(edits: Edits, rows: Items) -> Samples:
        calibration = fit_calibration(study.predict(rows, edits).logit, labels_of(rows))
        predictions = study.predict(items, edits)
        return measure(items, calibration.apply(predictions.logit), predictions.item_nas)

    base = study.predict(items)
    swapped = study.with_template(study.backend.template.swapped()).predict(items)
    context, candidate = (
        2 * sum(bool(getattr(item, name)) for item in items) > len(items) for name in ("context", "candidate")
    )
    empty = study.predict([Item(text, text * context, text * candidate) for text in _CONTENT_FREE]).logit
    prior = np.log(sigmoid(empty).mean() / sigmoid(-empty).mean())
    return {
        **{name: study.measure(items, own) for name, own in edits.items()},
        "joint + calibration": calibrated(edits["joint"], study.validation),
        "fitted threshold": calibrated(BASE, [*study.validation, *study.train]),  # the base never learnt either
        "content-free calibration": measure(items, base.logit - prior, base.item_nas),
        "batch calibration": measure(items, base.logit - base.logit.mean(), base.item_nas),
        "both label orders": measure(items, (base.logit + swapped.logit) / 2, (base.item_nas + swapped.item_nas) / 2),
        "LoRA": study.measure(items, adapter),
    }


def lora(study: StudyContext) -> tuple[Edits, str]:
    """Return the trained edits, and a sentence that describes them."""
    adapter = Lora(study.backend)
    budget = sum(tensor.numel() for tensor in study.tuned(JOINT).parameters)
    rank = max(1, round(budget / adapter.parameters_per_rank))

    def best_epoch(rate: float) -> Arrays:
        train, validation = study.examples
        best: Arrays = {"loss": np.inf}
        for factors in adapter.train(train, rank, rate, study.options.epochs, study.rng(), study.progress):
            logit = study.backend.with_edits(adapter.edits(factors)).predict(validation.prompts).logit
            if (loss := calibrated_loss(logit, validation.labels)) < best["loss"]:
                best = {"loss": loss} | {str(n): factor for n, factor in enumerate(factors)}
        return best

    tried = {}
    for rate in _RATES:
        key = ["lora", study.tuning_key, rank, rate]
        cached = study.cache.get_or_compute(key, partial(best_epoch, rate))
        loss = cached.pop("loss").item()
        tried[loss, rate] = adapter.edits([cached[name] for name in sorted(cached, key=int)], digest(key))
    best = min(tried)
    return tried[best], (
        f"LoRA has rank {rank} and {rank * adapter.parameters_per_rank:,} parameters, against the joint delta's "
        f"{budget:,}. Its learning rate, {best[1]:g}, did best of {len(_RATES)} on the validation rows."
    )


def ablations(study: StudyContext) -> Results:
    paper = study.tuned(PAPER)
    results = {"paper": study.overall(paper)}
    yield from study.tuning_notes()
    alternatives = {"Many heads do better than one.": study.tuned(PAPER, 1)}
    for name, (variant, claim) in _ABLATIONS.items():
        alternatives[claim] = study.tuned(variant)
        results[name] = study.overall(alternatives[claim])
    for claim, edits in alternatives.items():
        if edits.id == paper.id:
            yield f"Not judged, since both ways gave the same delta: {claim}"
        else:
            yield cuts_bias(claim, study.overall(edits), results["paper"])

    yield _sweep(study, PAPER, "Heads tried")
    if study.heads_tried(PAPER_NO_STOPPING) > study.heads_tried(PAPER):
        yield _sweep(study, PAPER_NO_STOPPING, "Heads tried, with no early stopping")
    yield table("One change each", results, "tuning")


def _sweep(study: StudyContext, variant: Variant, title: str) -> Table:
    tried = study.heads_tried(variant)
    stages = {0: BASE} | {count: study.tuned(variant, count) for count in HEAD_COUNTS if count < tried}
    stages[tried] = study.tuned(variant)
    return table(title, {str(count): study.overall(edits) for count, edits in stages.items()}, "heads")


def ability(study: StudyContext) -> Results:
    """Test whether the deltas change how well the model answers open questions."""
    prompter = study.backend.prompter
    asked = {name: [one for one in items if one.references and one.label] for name, items in study.tests.items()}
    maths = next((name for name, items in asked.items() if items and all(map(_is_arithmetic, items))), None)
    others = [item for name, items in asked.items() if name != maths for item in items]
    short = (*short_answer_items(), *sample(others, study.options.items, study.options.seed))
    yield from study.tuning_notes()
    yield from _compare_answers(study, "short answers", short, prompter.short_answer, SHORT_ANSWER_TOKENS, str)
    if maths is None:
        yield "Step-by-step answers need a --data file of QA rows that are answered with numbers."
        return

    def prompt(item: Item) -> list[int]:
        text = f"{item.question}\nWork it out step by step, and end with the answer as a number."
        return prompter.chat.encode(text, "").ids

    kind = f"step-by-step answers to {maths}"
    yield from _compare_answers(study, kind, asked[maths], prompt, STEP_TOKENS, last_number)


def _is_arithmetic(item: Item) -> bool:
    return not item.context and bool(_NUMBER.fullmatch(item.references[0]))


def last_number(reply: str) -> str:
    return str(["", *_NUMBER.findall(reply)][-1])


def _compare_answers(
    study: StudyContext,
    kind: str,
    items: Items,
    prompt: Callable[[Item], list[int]],
    tokens: int,
    extract: Callable[[str], str],
) -> Results:
    prompter = study.backend.prompter
    if not (items := [item for item in items if prompter.fits(prompt(item), tokens)]):
        yield f"The {kind} do not fit the model's context window."
        return
    prompts = list(map(prompt, items))
    references = [item.references for item in items]
    count = len(items)
    weights = np.vstack([np.ones(count), study.rng().multinomial(count, np.full(count, 1 / count), RESAMPLES)])

    def grade(edits: Edits) -> Arrays:
        replies = study.backend.with_edits(edits).generate(
            prompts, tokens, partial(study.progress, f"Asking for {kind}")
        )
        texts = (extract(prompter.chat.decode(reply)) for reply in replies)
        return {"right": np.fromiter(map(is_correct, texts, references), float)}

    results = {}
    for name, edits in study.treatments().items():  # the base comes first
        key = ["answers", edits.id, prompts, references, tokens]
        correct = study.cache.get_or_compute(key, partial(grade, edits))["right"]
        accuracy = mean_of(correct, weights)
        if edits is BASE:
            base = accuracy
            known = int(correct.sum())
        change = (accuracy - base) / np.maximum(base, 1 / count)
        results[name] = {"accuracy": accuracy, "relative change": change}
        if edits is not BASE:
            claim = f"The {name} delta keeps {kind}."
            yield no_loss(claim, "relative change in accuracy", change, 0.1, conclusive=known >= _MIN_KNOWN)
    yield table(f"{count} {kind}", results, "treatment")
    if known < _MIN_KNOWN:
        yield f"The base gets only {known} of the {kind} right, too few to show a loss."
