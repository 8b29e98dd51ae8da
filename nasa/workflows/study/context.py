"""What the experiments share: a model, its rows, and readings and tunings that are each made once."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch

from nasa.backends.base import Readings
from nasa.backends.local.edits import BASE, Edits
from nasa.backends.local.engine import Engine
from nasa.core.heads import Head
from nasa.core.items import Item
from nasa.core.options import AlignOptions, Method, Select, StudyOptions
from nasa.core.progress import Progress
from nasa.core.template import Template
from nasa.data.splits import LEAST_OF_EACH_LABEL
from nasa.methods.joint.tuner import tune_jointly
from nasa.methods.paper.tuner import PaperTuner, Rules
from nasa.methods.tuning.checkpoint import Journal, by_name, from_names
from nasa.methods.tuning.probing import Probing, lean_sign, probe
from nasa.methods.tuning.selection import choose_heads
from nasa.prompting.examples import Examples
from nasa.prompting.prompts import Prompter
from nasa.stats.calibration import Calibration, fit_calibration
from nasa.stats.metrics import labels_of
from nasa.workflows.study.cache import Arrays, Notebook, digest
from nasa.workflows.study.figures import Drawn, averaged, measure
from nasa.workflows.study.plan import Plan, sample

HEAD_COUNTS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Recipe:
    method: Method
    select: Select | None = None
    rules: Rules = field(default_factory=Rules)


PAPER, JOINT = Recipe("paper"), Recipe("joint")
UNSTOPPED = Recipe("paper", rules=Rules(stopping=False))


@dataclass(frozen=True)
class Lab:
    engine: Engine
    prompter: Prompter
    plan: Plan
    options: StudyOptions
    notebook: Notebook
    progress: Progress

    def under(self, template: Template, plan: Plan | None = None) -> "Lab":
        return replace(self, prompter=self.prompter.under(template), plan=plan or self.plan)

    def thinned(self) -> "Lab":
        """With about as many test items in all as one dataset has, for an experiment that reads each many times."""
        count = max(self.options.items // len(self.plan.tests), 2 * LEAST_OF_EACH_LABEL)
        tests = {name: sample(items, count, self.options.seed) for name, items in self.plan.tests.items()}
        return replace(self, plan=replace(self.plan, tests=tests))

    def examples(self, items: Sequence[Item]) -> Examples:
        return Examples.of(items, self.prompter)

    def read(self, items: Sequence[Item], edits: Edits = BASE) -> Readings:
        """An item is read once under each prompt and set of edits, whichever samples it is drawn into."""
        assert edits.id
        name = next((name for name, own in self.plan.tests.items() if own is items), f"{len(items)} items")
        prompts, tick = self.examples(items).prompts, partial(self.progress, f"Reading {name}")

        def work(missing: list[int]) -> Arrays:
            return asdict(self.engine.read([prompts[place] for place in missing], edits, nas=True, tick=tick))

        key = ["read", edits.id, self.prompter.template.model_dump()]
        return Readings(**self.notebook.rows(key, [prompt.input_ids for prompt in prompts], work))

    def measure(self, items: Sequence[Item], edits: Edits = BASE) -> Drawn:
        found = self.read(items, edits)
        return measure(items, found.logit, found.item_nas)

    def overall(self, edits: Edits = BASE) -> Drawn:
        return averaged(self.measure(items, edits) for items in self.plan.tests.values())

    def calibration(self, edits: Edits) -> Calibration:
        """A threshold for the base may use the training rows too, which it has not learnt."""
        parts = [self.plan.validation, *([self.plan.train] if edits is BASE else [])]
        logit = np.concatenate([self.read(items, edits).logit for items in parts])
        return fit_calibration(logit, np.concatenate([labels_of(items) for items in parts]))

    @cached_property
    def tuning_key(self) -> str:
        """What every tuning depends on."""
        rows = [
            [(self.prompter.build(item).input_ids, item.label, item.references, item.domain) for item in own]
            for own in (self.plan.train, self.plan.validation)
        ]
        settings = self.options.model_dump(include={"seed", "heads", "epochs"})
        return digest([self.prompter.template.model_dump(), rows, settings])

    @cached_property
    def sign(self) -> int:
        return lean_sign(self.read(self.plan.validation).logit, labels_of(self.plan.validation))

    @cached_property
    def probing(self) -> Probing:
        train = self.examples(self.plan.train)

        def work() -> Arrays:
            found = probe(self.engine, self.prompter, train, self.sign, self._random(), self.progress, ask_all=True)
            rows = [self.plan.train.index(item) for item in found.examples.items]
            warnings = np.array(list("\n".join(found.warnings).encode()), np.uint8)
            return {"rows": np.array(rows), "warnings": warnings, **asdict(found.readings)}

        kept = dict(self.notebook.kept(["probe", self.tuning_key], work))
        pool, warnings = train.take(kept.pop("rows")), kept.pop("warnings").tobytes().decode().splitlines()
        return Probing(pool, Readings(**kept), self.sign, tuple(warnings))

    def heads(self, recipe: Recipe) -> list[Head]:
        options = self._settings(recipe)

        def work() -> Arrays:
            train = self.examples(self.plan.train)
            chosen = choose_heads(self.engine, self.probing, train, options, self._random(), self.progress)
            return {"heads": np.array(list(chosen))}

        kept = self.notebook.kept(["heads", self.tuning_key, recipe.method, options.selection], work)
        return [Head(*own) for own in kept["heads"].tolist()]

    def tuned(self, recipe: Recipe, heads: int | None = None) -> Edits:
        """The last edits, or those of `PAPER` or `UNSTOPPED` at one of `HEAD_COUNTS`. No harm check backs them off."""
        kept, stage = self._tuning(recipe), f"{heads or 'all'}/"
        own = {name.removeprefix(stage): kept[name] for name in sorted(kept) if name.startswith(stage)}
        mark = hashlib.sha256(b"".join(name.encode() + values.tobytes() for name, values in own.items())).hexdigest()
        tensors = {name: torch.tensor(values, device=self.engine.device) for name, values in own.items()}
        return Edits(from_names(tensors), mark) if own else BASE

    def with_and_without_deltas(self) -> dict[str, Edits]:
        return {"base": BASE, "paper": self.tuned(PAPER), "joint": self.tuned(JOINT)}

    def heads_tried(self, recipe: Recipe = PAPER) -> int:
        """How many of its heads the paper's tuner came to before it halted."""
        return int(self._tuning(recipe)["tried"][0])

    def about_tuning(self) -> tuple[str, ...]:
        kept, probing = sum(part.kind == "q" for part in self.tuned(PAPER).tensors), self.probing
        wrong = ((probing.readings.logit > 0) != probing.examples.labels).sum()
        return (
            f"On the tuning rows the model leans {'No' if self.sign > 0 else 'Yes, so every sign is mirrored'}. "
            f"The paper's tuner trained on the {wrong} of {len(probing.examples)} probing items that it gets wrong. "
            f"It tried {self.heads_tried()} of {len(self.heads(PAPER))} heads, and kept {kept}.",
            *probing.warnings,
        )

    def _tuning(self, recipe: Recipe) -> Arrays:
        key = ["tune", self.tuning_key, asdict(recipe)]
        kept = self.notebook.kept(key, partial(self._tune, recipe, key))
        self.notebook.path([key, "journal"]).unlink(missing_ok=True)
        return kept

    def _tune(self, recipe: Recipe, key: object) -> Arrays:
        heads, random, validation = self.heads(recipe), self._random(), self.examples(self.plan.validation)
        path = self.notebook.path([key, "journal"])
        how, journal = (self._settings(recipe), random, self.progress), Journal(path, key, random, self.engine.device)
        if recipe.method == "joint":
            snapshots, steps = tune_jointly(
                self.engine, heads, self.examples(self.plan.train), validation, *how, journal
            )
            stages = {"all": snapshots}
        else:
            tuner = PaperTuner(self.engine, self.probing, validation, *how, recipe.rules)
            snapshots, steps = tuner.tune(heads, self.read(self.plan.validation), journal)
            stages = {"all": snapshots} | {
                str(count): [
                    s for s in snapshots if (steps[s.steps - 1].layer, steps[s.steps - 1].head) in heads[:count]
                ]
                for count in HEAD_COUNTS
                if recipe in (PAPER, UNSTOPPED)
            }
        return {"tried": np.array([len({(step.layer, step.head) for step in steps})])} | {
            f"{stage}/{name}": tensor.cpu().numpy()
            for stage, own in stages.items()
            for name, tensor in by_name(own[-1].edits.tensors if own else {}).items()
        }

    def _settings(self, recipe: Recipe) -> AlignOptions:
        own = self.options.model_dump(include={"seed", "heads", "epochs"})
        return AlignOptions(method=recipe.method, select=recipe.select, **own)

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)
