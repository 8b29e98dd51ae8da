"""What the experiments share: a model, its rows, and readings and tunings that are each made once."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial

import numpy as np

from nasa.backends.base import Predictions
from nasa.backends.local import BASE, Edits, LocalBackend
from nasa.core.heads import Head, HeadSlice
from nasa.core.items import Item
from nasa.core.options import FitOptions, Select, StudyOptions
from nasa.core.progress import Progress
from nasa.core.template import Template
from nasa.data.splits import MIN_OF_EACH_LABEL
from nasa.methods.joint import Joint
from nasa.methods.paper import Paper
from nasa.methods.tuning.checkpoint import TuningCheckpoint
from nasa.methods.tuning.method import HeadTuning
from nasa.methods.tuning.pipeline import TuningInput
from nasa.methods.tuning.probing import Probing, probe
from nasa.methods.tuning.selection import choose_heads
from nasa.stats.calibration import Calibration, fit_calibration
from nasa.stats.metrics import bias_sign, labels_of
from nasa.workflows.study.cache import Arrays, ResultCache, digest
from nasa.workflows.study.figures import Drawn, averaged, measure
from nasa.workflows.study.plan import Plan, sample

HEAD_COUNTS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Variant:
    """A tuning method, with another way of choosing its heads if `select` is set."""

    method: HeadTuning
    select: Select | None = None

    @property
    def key(self) -> dict[str, object]:
        """Identifies the variant in the cache."""
        return {"method": self.method.name, "select": self.select, "rules": asdict(Paper()) | vars(self.method)}


PAPER, JOINT, UNSTOPPED = Variant(Paper()), Variant(Joint()), Variant(Paper(stopping=False))


@dataclass(frozen=True)
class StudyContext:
    backend: LocalBackend
    plan: Plan
    options: StudyOptions
    cache: ResultCache
    progress: Progress

    def with_template(self, template: Template, plan: Plan | None = None) -> "StudyContext":
        return replace(self, backend=self.backend.with_template(template), plan=plan or self.plan)

    def thinned(self) -> "StudyContext":
        """With about as many test items in all as one dataset has, for an experiment that reads each many times."""
        count = max(self.options.items // len(self.plan.tests), 2 * MIN_OF_EACH_LABEL)
        tests = {name: sample(items, count, self.options.seed) for name, items in self.plan.tests.items()}
        return replace(self, plan=replace(self.plan, tests=tests))

    def predict(self, items: Sequence[Item], edits: Edits = BASE) -> Predictions:
        """An item is read once under each prompt and set of edits, whichever samples it is drawn into."""
        assert edits.id
        name = next((name for name, own in self.plan.tests.items() if own is items), f"{len(items)} items")
        prompts, tick = self.backend.encode(items), partial(self.progress, f"Reading {name}")

        def work(missing: list[int]) -> Arrays:
            return asdict(
                self.backend.with_edits(edits).predict([prompts[row] for row in missing], nas=True, tick=tick)
            )

        key = ["read", edits.id, self.backend.template.model_dump()]
        return Predictions(**self.cache.rows(key, [prompt.input_ids for prompt in prompts], work))

    def measure(self, items: Sequence[Item], edits: Edits = BASE) -> Drawn:
        found = self.predict(items, edits)
        return measure(items, found.logit, found.item_nas)

    def overall(self, edits: Edits = BASE) -> Drawn:
        return averaged(self.measure(items, edits) for items in self.plan.tests.values())

    def calibration(self, edits: Edits) -> Calibration:
        """A threshold for the base may use the training rows too, which it has not learnt."""
        parts = [self.plan.validation, *([self.plan.train] if edits is BASE else [])]
        logit = np.concatenate([self.predict(items, edits).logit for items in parts])
        return fit_calibration(logit, np.concatenate([labels_of(items) for items in parts]))

    @cached_property
    def tuning_key(self) -> str:
        """What every tuning depends on."""
        rows = [
            [(self.backend.prompter.build(item).input_ids, item.label, item.references, item.domain) for item in own]
            for own in (self.plan.train, self.plan.validation)
        ]
        settings = self.options.model_dump(include={"seed", "heads", "epochs"})
        return digest([self.backend.template.model_dump(), rows, settings])

    @cached_property
    def sign(self) -> int:
        return bias_sign(self.predict(self.plan.validation).logit, labels_of(self.plan.validation))

    @cached_property
    def probing(self) -> Probing:
        train = self.backend.examples(self.plan.train)

        def work() -> Arrays:
            found = probe(self.backend, train, self.sign, self._random(), self.progress, ask_all=True)
            rows = [self.plan.train.index(item) for item in found.examples.items]
            warnings = np.array(list("\n".join(found.warnings).encode()), np.uint8)
            return {"rows": np.array(rows), "warnings": warnings, **asdict(found.predictions)}

        kept = dict(self.cache.kept(["probe", self.tuning_key], work))
        pool, warnings = train.take(kept.pop("rows")), kept.pop("warnings").tobytes().decode().splitlines()
        return Probing(pool, Predictions(**kept), self.sign, tuple(warnings))

    def heads(self, variant: Variant) -> list[Head]:
        selection = variant.method.selection(self._options(variant))

        def work() -> Arrays:
            train = self.backend.examples(self.plan.train)
            chosen = choose_heads(self.backend, self.probing, train, selection, self._random(), self.progress)
            return {"heads": np.array(list(chosen))}

        kept = self.cache.kept(["heads", self.tuning_key, variant.method.name, selection.by], work)
        return [Head(*own) for own in kept["heads"].tolist()]

    def tuned(self, variant: Variant, heads: int | None = None) -> Edits:
        """The last edits, or those of `PAPER` or `UNSTOPPED` at one of `HEAD_COUNTS`. No harm check backs them off."""
        kept, stage = self._tuning(variant), f"{heads or 'all'}/"
        own = {name.removeprefix(stage): kept[name] for name in sorted(kept) if name.startswith(stage)}
        mark = hashlib.sha256(b"".join(name.encode() + values.tobytes() for name, values in own.items())).hexdigest()
        return self.backend.with_tensors({HeadSlice.parse(name): values for name, values in own.items()}, mark).edits

    def with_and_without_deltas(self) -> dict[str, Edits]:
        return {"base": BASE, "paper": self.tuned(PAPER), "joint": self.tuned(JOINT)}

    def heads_tried(self, variant: Variant = PAPER) -> int:
        """How many of its heads the paper's tuner came to before it halted."""
        return int(self._tuning(variant)["tried"][0])

    def about_tuning(self) -> tuple[str, ...]:
        kept, probing = sum(part.kind == "q" for part in self.tuned(PAPER).tensors), self.probing
        wrong = ((probing.predictions.logit > 0) != probing.examples.labels).sum()
        return (
            f"On the tuning rows the model leans {'No' if self.sign > 0 else 'Yes, so every sign is mirrored'}. "
            f"The paper's tuner trained on the {wrong} of {len(probing.examples)} probing items that it gets wrong. "
            f"It tried {self.heads_tried()} of {len(self.heads(PAPER))} heads, and kept {kept}.",
            *probing.warnings,
        )

    def _tuning(self, variant: Variant) -> Arrays:
        key = ["tune", self.tuning_key, variant.key]
        kept = self.cache.kept(key, partial(self._tune, variant, key))
        self.cache.path([key, "journal"]).unlink(missing_ok=True)
        return kept

    def _tune(self, variant: Variant, key: object) -> Arrays:
        backend, heads, random, base = (
            self.backend,
            self.heads(variant),
            self._random(),
            self.predict(self.plan.validation),
        )
        train, validation = backend.examples(self.plan.train), backend.examples(self.plan.validation)
        checkpoint, options = (
            TuningCheckpoint(self.cache.path([key, "journal"]), key, random, backend.device),
            self._options(variant),
        )
        state = variant.method.tune(
            TuningInput(
                backend, heads, train, validation, base, self.probing, options, random, checkpoint, self.progress
            )
        )
        tuned_head, stages = [(step.layer, step.head) for step in state.steps], {"all": state.snapshots}
        for count in HEAD_COUNTS if variant in (PAPER, UNSTOPPED) else ():
            stages[str(count)] = [one for one in state.snapshots if tuned_head[one.steps - 1] in heads[:count]]
        return {"tried": np.array([len(set(tuned_head))])} | {
            f"{stage}/{part.name}": values
            for stage, snapshots in stages.items()
            for part, values in (snapshots[-1].edits if snapshots else BASE).arrays().items()
        }

    def _options(self, variant: Variant) -> FitOptions:
        return FitOptions(select=variant.select, **self.options.model_dump(include={"seed", "heads", "epochs"}))

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)
