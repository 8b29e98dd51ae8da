"""The main table, with each tuner beside the rivals, and the ablations of the paper's tuner."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nasa.backends.local.edits import BASE, Edits
from nasa.core.items import Item
from nasa.methods.paper.tuner import Rules
from nasa.reports.study import Claim, Findings, Table
from nasa.stats.calibration import sigmoid
from nasa.workflows.study.context import HEAD_COUNTS, PAPER, UNSTOPPED, Lab, Recipe
from nasa.workflows.study.figures import Drawn, averaged, gain, measure, narrowed, row
from nasa.workflows.study.lora import lora

_CONTENT_FREE = ("N/A", "[MASK]", "?")
_UNTUNED = ("fitted threshold", "content-free calibration", "batch calibration", "both label orders")
_ABLATIONS = {
    "heads by effect": (Recipe("paper", "effect"), "Heads chosen by NAS do better than heads chosen by effect."),
    "random heads": (Recipe("paper", "random"), "Heads chosen by NAS do better than random ones."),
    "queries only": (Recipe("paper", rules=Rules(keys=False)), "Tuning the keys as well as the queries helps."),
    "no cancelling": (Recipe("paper", rules=Rules(cancelling=False)), "Cancelling updates that raise NAS helps."),
    "no early stopping": (UNSTOPPED, "Stopping early helps."),
}


def main_table(lab: Lab) -> Findings:
    edits, (adapter, about_lora) = lab.with_and_without_deltas(), lora(lab)
    edits["LoRA"] = adapter
    found = {name: _treatments(lab, items, edits) for name, items in lab.plan.tests.items()}
    mean = {name: averaged(own[name] for own in found.values()) for name in next(iter(found.values()))}
    tables = [
        Table(title=title, rows=tuple(row(drawn, treatment=name) for name, drawn in own.items()))
        for title, own in [("Mean over the datasets", mean), *found.items()]
    ]
    claims, notes = list(_main_claims(mean, tuned=edits["paper"] is not BASE)), [*lab.about_tuning(), about_lora]
    if mean["base"]["bias"][0] <= 0:
        notes.append("A rise in F1 is claimed only for a model that leans No, so it is not judged.")
    return Findings(claims=tuple(claims), tables=tuple(tables), notes=tuple(notes))


def _main_claims(mean: Mapping[str, Drawn], *, tuned: bool) -> Iterator[Claim]:
    base, paper, served = mean["base"], mean["paper"], mean["joint + calibration"]
    yield gain("The model says No too often.", "bias", base["bias"], 0.05)
    yield gain("The paper's tuning narrows the gap.", *narrowed(base, paper))
    if base["bias"][0] > 0:
        yield gain("The paper's tuning raises F1.", "rise in F1", paper["f1"] - base["f1"], 0.02)
    yield gain("The paper's tuning improves calibration.", "fall in ECE", base["ece"] - paper["ece"], 0.02)
    best = max(_UNTUNED, key=lambda name: mean[name]["accuracy"][0])
    for name, own in [("The paper's tuning", paper)] * tuned + [("Joint tuning", served)]:
        lead = own["accuracy"] - mean[best]["accuracy"]
        yield gain(f"{name} beats every rival that tunes nothing.", f"lead in accuracy over {best}", lead, 0.02)
    yield gain(
        "Joint tuning ranks items better than LoRA.", "lead in AUROC", served["auroc"] - mean["LoRA"]["auroc"], 0.02
    )


def _treatments(lab: Lab, items: Sequence[Item], edits: Mapping[str, Edits]) -> dict[str, Drawn]:
    base, joint = lab.read(items), lab.read(items, tuned := edits["joint"])
    swapped = lab.under(lab.prompter.template.swapped()).read(items)
    context, candidate = (
        2 * sum(bool(getattr(own, name)) for own in items) > len(items) for name in ("context", "candidate")
    )
    empty = lab.read([Item(text, text * context, text * candidate) for text in _CONTENT_FREE]).logit
    return {
        "base": lab.measure(items),
        "paper": lab.measure(items, edits["paper"]),
        "joint": lab.measure(items, tuned),
        "joint + calibration": measure(items, lab.calibration(tuned).apply(joint.logit), joint.item_nas),
        "fitted threshold": measure(items, lab.calibration(BASE).apply(base.logit), base.item_nas),
        "content-free calibration": measure(
            items, base.logit - np.log(sigmoid(empty).mean() / sigmoid(-empty).mean()), base.item_nas
        ),
        "batch calibration": measure(items, base.logit - base.logit.mean(), base.item_nas),
        "both label orders": measure(items, (base.logit + swapped.logit) / 2, (base.item_nas + swapped.item_nas) / 2),
        "LoRA": lab.measure(items, edits["LoRA"]),
    }


def ablations(lab: Lab) -> Findings:
    edits, others = lab.tuned(PAPER), {name: lab.tuned(recipe) for name, (recipe, _) in _ABLATIONS.items()}
    rivals = {"Many heads do better than one.": lab.tuned(PAPER, 1)}
    rivals |= {claim: others[name] for name, (_, claim) in _ABLATIONS.items()}
    same = [claim for claim, own in rivals.items() if own.id == edits.id]
    sweeps = [_sweep(lab, PAPER, "Heads tried")]
    if lab.heads_tried(UNSTOPPED) > lab.heads_tried():
        sweeps.append(_sweep(lab, UNSTOPPED, "Heads tried, with no early stopping"))
    changes = tuple(row(lab.overall(own), tuning=name) for name, own in ({"paper": edits} | others).items())
    return Findings(
        claims=tuple(
            gain(claim, *narrowed(lab.overall(own), lab.overall(edits)))
            for claim, own in rivals.items()
            if claim not in same
        ),
        tables=(*sweeps, Table(title="One change each", rows=changes)),
        notes=(*lab.about_tuning(), *(f"Not judged, since both ways gave the same delta: {claim}" for claim in same)),
    )


def _sweep(lab: Lab, recipe: Recipe, title: str) -> Table:
    tried = lab.heads_tried(recipe)
    stages = {0: BASE} | {count: lab.tuned(recipe, count) for count in HEAD_COUNTS if count < tried}
    stages[tried] = lab.tuned(recipe)
    return Table(title=title, rows=tuple(row(lab.overall(own), heads=str(count)) for count, own in stages.items()))
