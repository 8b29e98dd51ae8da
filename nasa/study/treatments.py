"""The main table, with each tuner beside the rivals, and the ablations of the paper's tuner."""

from collections.abc import Sequence

import numpy as np

from nasa.alignment.calibration import sigmoid
from nasa.alignment.paper import Rules
from nasa.data.items import Item
from nasa.engine.edits import BASE, Edits
from nasa.reports.study import Findings, Table
from nasa.study.figures import Drawn, averaged, gain, measure, row
from nasa.study.lab import HEAD_COUNTS, JOINT, PAPER, Lab, Recipe
from nasa.study.lora import lora

_CONTENT_FREE = (Item("N/A"), Item("[MASK]"), Item("?"))
_ABLATIONS = {
    "heads by effect": (Recipe("paper", "effect"), "Heads chosen by NAS do better than heads chosen by effect."),
    "random heads": (Recipe("paper", "random"), "Heads chosen by NAS do better than random ones."),
    "queries only": (Recipe("paper", rules=Rules(keys=False)), "Tuning the keys as well as the queries helps."),
    "no cancelling": (Recipe("paper", rules=Rules(cancelling=False)), "Cancelling updates that raise NAS helps."),
    "no early stopping": (Recipe("paper", rules=Rules(stopping=False)), "Stopping early helps."),
}


def main_table(lab: Lab) -> Findings:
    adapter, about_lora = lora(lab)
    found = {name: _treatments(lab, items, adapter) for name, items in lab.plan.tests.items()}
    mean = {name: averaged(own[name] for own in found.values()) for name in next(iter(found.values()))}
    base, paper, served = mean["base"], mean["paper"], mean["joint + calibration"]
    narrowed, threshold = base["size of bias"] - paper["size of bias"], mean["fitted threshold"]["accuracy"]
    claims = (
        gain("The model says No too often.", "bias", base["bias"], 0.05),
        gain("The paper's tuning narrows the gap.", "fall in the size of the bias", narrowed, 0.05),
        gain("The paper's tuning raises F1.", "rise in F1", paper["f1"] - base["f1"], 0.02),
        gain("The paper's tuning improves calibration.", "fall in ECE", base["ece"] - paper["ece"], 0.02),
        gain("The paper's tuning beats a threshold.", "lead in accuracy", paper["accuracy"] - threshold, 0.02),
        gain("Joint tuning beats a threshold.", "lead in accuracy", served["accuracy"] - threshold, 0.02),
        gain(
            "Joint tuning ranks items better than LoRA.", "lead in AUROC", served["auroc"] - mean["LoRA"]["auroc"], 0.02
        ),
    )
    tables = [
        Table(title=title, rows=tuple(row(drawn, treatment=name) for name, drawn in own.items()))
        for title, own in [("Mean over the datasets", mean), *found.items()]
    ]
    return Findings(claims=claims, tables=tuple(tables), notes=(*_about_tuning(lab), about_lora))


def _treatments(lab: Lab, items: Sequence[Item], adapter: Edits) -> dict[str, Drawn]:
    base, joint = lab.read(items), lab.read(items, tuned := lab.tuned(JOINT))
    swapped = lab.under(lab.prompter.template.swapped()).read(items)
    empty = lab.read(_CONTENT_FREE).logit
    return {
        "base": lab.measure(items),
        "paper": lab.measure(items, lab.tuned(PAPER)),
        "joint": lab.measure(items, tuned),
        "joint + calibration": measure(items, lab.calibration(tuned).apply(joint.logit), joint.item_nas),
        "fitted threshold": measure(items, lab.calibration(BASE).apply(base.logit), base.item_nas),
        "content-free calibration": measure(
            items, base.logit - np.log(sigmoid(empty).mean() / sigmoid(-empty).mean()), base.item_nas
        ),
        "batch calibration": measure(items, base.logit - base.logit.mean(), base.item_nas),
        "both label orders": measure(items, (base.logit + swapped.logit) / 2, (base.item_nas + swapped.item_nas) / 2),
        "LoRA": lab.measure(items, adapter),
    }


def ablations(lab: Lab) -> Findings:
    chosen = len(lab.heads(PAPER))
    whole, one = lab.overall(lab.tuned(PAPER)), lab.overall(lab.tuned(PAPER, 1))
    by_count = [row(lab.overall(lab.tuned(PAPER, count)), heads=str(count)) for count in HEAD_COUNTS if count < chosen]
    others = {name: lab.overall(lab.tuned(recipe)) for name, (recipe, _) in _ABLATIONS.items()}
    rivals = {"Many heads do better than one.": one} | {claim: others[name] for name, (_, claim) in _ABLATIONS.items()}
    return Findings(
        claims=tuple(
            gain(text, "lead in accuracy", whole["accuracy"] - own["accuracy"], 0.02) for text, own in rivals.items()
        ),
        tables=(
            Table(title="Heads tried", rows=(row(lab.overall(), heads="0"), *by_count, row(whole, heads=str(chosen)))),
            Table(
                title="One change each",
                rows=tuple(row(own, tuning=n) for n, own in ({"paper": whole} | others).items()),
            ),
        ),
        notes=("Each figure is the mean over the datasets.", *_about_tuning(lab)),
    )


def _about_tuning(lab: Lab) -> tuple[str, ...]:
    kept = sum(part.kind == "q" for part in lab.tuned(PAPER).tensors)
    return (
        f"On the tuning rows the model leans {'No' if lab.sign > 0 else 'Yes, so every sign is mirrored'}. "
        f"The probing set has {len(lab.probing.examples)} items. "
        f"The paper's tuning kept {kept} of {len(lab.heads(PAPER))} heads.",
        *lab.probing.warnings,
    )
