"""What the experiments share: a model, its rows, and predictions and tuning runs that are kept on disk."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from nasa.backends.base import Predictions
from nasa.backends.local import BASE, Edits, LocalBackend
from nasa.core.files import atomic_write, writing
from nasa.core.heads import Head, HeadSlice
from nasa.core.items import Item, group_keys
from nasa.core.options import FitOptions, Select, StudyOptions
from nasa.core.runs import Progress
from nasa.core.template import Template
from nasa.data.splits import MIN_PER_LABEL
from nasa.methods.head_tuning import HeadTuning, Joint, Paper
from nasa.methods.tuning.heads import Probing, choose_heads, misclassified, probe
from nasa.methods.tuning.pipeline import TuningRun
from nasa.prompting.prompts import Examples
from nasa.stats.metrics import bias_sign, labels_of
from nasa.study.figures import Samples, averaged, measure
from nasa.workflows.sampling import shuffled

Arrays = dict[str, Any]
Items = Sequence[Item]
HEAD_COUNTS = (1, 2, 4, 8, 16)
_FORMAT_VERSION = 1
_HASHES = "marks"  # the stored name of the array that holds each prompt's hash
_TUNING_OPTIONS = {"seed", "heads", "epochs"}


class Variant(NamedTuple):
    """A tuning method, with another way of choosing its heads if `select` is set."""

    method: HeadTuning
    select: Select | None = None


PAPER = Variant(Paper())
PAPER_NO_STOPPING = Variant(Paper(stopping=False))
JOINT = Variant(Joint())


@dataclass(frozen=True)
class ResultCache:
    """A folder of cached arrays. `model` identifies the weights and precision. A damaged entry is computed again."""

    folder: Path
    model: object

    def path(self, key: object) -> Path:
        return self.folder / f"{digest([_FORMAT_VERSION, self.model, key])}.safetensors"

    def get_or_compute(self, key: object, compute: Callable[[], Arrays]) -> Arrays:
        return self.load(key) or self.save(key, compute())

    def load(self, key: object) -> Arrays:
        with suppress(OSError, SafetensorError):
            return load_file(self.path(key))
        return {}

    def save(self, key: object, values: Arrays) -> Arrays:
        """Store arrays or lists, and return them as arrays."""
        arrays = {name: np.ascontiguousarray(value) for name, value in values.items()}
        with writing(f"the study's progress in {self.folder}"), atomic_write(self.path(key)) as stream:
            stream.write(save(arrays))
        return arrays


@dataclass(frozen=True)
class StudyContext:
    backend: LocalBackend
    train: Items
    validation: Items
    tests: Mapping[str, Items]
    options: StudyOptions
    cache: ResultCache
    progress: Progress

    def with_template(self, template: Template) -> Self:
        return replace(self, backend=self.backend.with_template(template))

    def subsampled(self) -> Self:
        """Return this study with one dataset's worth of test items in all, for experiments that run each often."""
        count = max(self.options.items // len(self.tests), 2 * MIN_PER_LABEL)
        return replace(
            self, tests={name: sample(items, count, self.options.seed) for name, items in self.tests.items()}
        )

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)

    def predict(self, items: Items, edits: Edits = BASE) -> Predictions:
        """Return predictions with NAS. Each prompt runs once for each set of edits, whichever samples it is in."""
        assert edits.id
        key = ["read", edits.id, self.backend.template.model_dump()]
        prompts = self.backend.encode(items)
        hashes = [bytes.fromhex(digest(prompt.input_ids)) for prompt in prompts]
        cached = self.cache.load(key)
        known = set(map(bytes, cached.get(_HASHES, ())))
        if missing := {hash_: prompt for hash_, prompt in zip(hashes, prompts, strict=True) if hash_ not in known}:
            name = next((name for name, test in self.tests.items() if test is items), f"{len(items)} items")
            tick = partial(self.progress, f"Reading {name}")
            added = self.backend.with_edits(edits).predict(list(missing.values()), nas=True, tick=tick).arrays()
            added[_HASHES] = list(map(bytearray, missing))
            cached = self.cache.save(key, {k: [*cached.get(k, ()), *rows] for k, rows in added.items()})
        row_of = {bytes(hash_): row for row, hash_ in enumerate(cached.pop(_HASHES))}
        return Predictions(**cached).take(np.array([row_of[hash_] for hash_ in hashes]))

    def measure(self, items: Items, edits: Edits = BASE) -> Samples:
        predictions = self.predict(items, edits)
        return measure(items, predictions.logit, predictions.item_nas)

    def overall(self, edits: Edits) -> Samples:
        return averaged(self.measure(items, edits) for items in self.tests.values())

    @cached_property
    def examples(self) -> tuple[Examples, Examples]:
        """The training rows and the validation rows, with their prompts."""
        return self.backend.examples(self.train), self.backend.examples(self.validation)

    @cached_property
    def tuning_key(self) -> str:
        """A hash of the template, rows and settings that every tuning run depends on."""
        rows = [
            [(self.backend.prompter.build(item).input_ids, item.label, item.references, item.domain) for item in split]
            for split in (self.train, self.validation)
        ]
        return digest([self.backend.template.model_dump(), rows, self.options.model_dump(include=_TUNING_OPTIONS)])

    @cached_property
    def sign(self) -> int:
        return bias_sign(self.predict(self.validation).logit, labels_of(self.validation))

    @cached_property
    def probing(self) -> Probing:
        train = self.examples[0]

        def compute() -> Arrays:
            probing = probe(self.backend, train, self.sign, self.rng(), self.progress, ask_all=True)
            rows = list(map(self.train.index, probing.examples.items))
            notes = bytearray("\n".join(probing.notes).encode())
            return {"rows": rows, "warnings": notes, **probing.predictions.arrays()}

        cached = self.cache.get_or_compute(["probe", self.tuning_key], compute)
        pool = train.take(cached.pop("rows"))
        notes = bytes(cached.pop("warnings")).decode().splitlines()
        return Probing(pool, Predictions(**cached), self.sign, tuple(notes))

    def heads(self, variant: Variant) -> list[Head]:
        selection = variant.method.selection(self._options(variant))

        def compute() -> Arrays:
            chosen = choose_heads(self.backend, self.probing, self.examples[0], selection, self.rng(), self.progress)
            return {"heads": list(chosen)}

        cached = self.cache.get_or_compute(["heads", self.tuning_key, variant.method.name, selection.by], compute)
        return [Head(*head) for head in cached["heads"].tolist()]

    def tuned(self, variant: Variant, heads: int | str = "all") -> Edits:
        """Return the final edits, or those of a paper variant at one of `HEAD_COUNTS`. No harm check is applied."""
        cached = self._tuning(variant)
        stage = f"{heads}/"
        tensors = {name.removeprefix(stage): cached[name] for name in sorted(cached) if name.startswith(stage)}
        id_ = hashlib.sha256(b"".join(name.encode() + rows.tobytes() for name, rows in tensors.items())).hexdigest()
        return self.backend.with_tensors({HeadSlice.parse(name): rows for name, rows in tensors.items()}, id_).edits

    def treatments(self) -> dict[str, Edits]:
        return {"base": BASE, "paper": self.tuned(PAPER), "joint": self.tuned(JOINT)}

    def heads_tried(self, variant: Variant) -> int:
        """Return how many heads the paper's tuner reached before it halted."""
        return int(self._tuning(variant)["tried"][0])

    def tuning_notes(self) -> tuple[str, ...]:
        kept = sum(part.kind == "q" for part in self.tuned(PAPER).tensors)
        wrong = misclassified(self.probing.examples, self.probing.predictions)
        return (
            f"The tuners work against {'No' if self.sign > 0 else 'Yes, so every sign is mirrored'}. "
            f"The paper's tuner trained on the {wrong.sum()} of {len(wrong)} probing items that it gets wrong. "
            f"It tried {self.heads_tried(PAPER)} of {len(self.heads(PAPER))} heads, and kept {kept}.",
            *self.probing.notes,
        )

    def _tuning(self, variant: Variant) -> Arrays:
        method, select = variant
        rules = asdict(Paper()) | vars(method)  # the key of another method has the paper's rules at their defaults
        key = ["tune", self.tuning_key, {"method": method.name, "select": select, "rules": rules}]
        journal = self.cache.path([key, "journal"])

        def compute() -> Arrays:
            heads = self.heads(variant)
            base = self.predict(self.validation)
            options = self._options(variant)
            run = TuningRun(
                self.backend,
                heads,
                *self.examples,
                base,
                self.probing,
                options,
                self.rng(),
                self.progress,
                journal,
                key,
            )
            method.tune(run)

            tried = [(step.layer, step.head) for step in run.steps]
            stages: dict[object, Edits] = {}
            for snapshot in run.snapshots:
                stages["all"] = snapshot.edits
                for count in HEAD_COUNTS if variant in (PAPER, PAPER_NO_STOPPING) else ():
                    if tried[snapshot.steps - 1] in heads[:count]:
                        stages[count] = snapshot.edits
            return {"tried": [len(set(tried))]} | {
                f"{stage}/{part.name}": rows for stage, edits in stages.items() for part, rows in edits.arrays().items()
            }

        cached = self.cache.get_or_compute(key, compute)
        journal.unlink(missing_ok=True)
        return cached

    def _options(self, variant: Variant) -> FitOptions:
        return FitOptions(select=variant.select, **self.options.model_dump(include=_TUNING_OPTIONS))


def digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


def sample(items: Items, count: int, seed: int) -> Items:
    """Draw about `count` items, half of each label as far as there are so many. A group's items stay together."""
    groups: dict[str, list[Item]] = defaultdict(list)
    for key, item in zip(group_keys(items), items, strict=True):
        groups[key].append(item)
    chosen: list[Item] = []
    taken: Counter[object] = Counter()
    for group in shuffled(groups.values(), seed):
        if any(taken[item.label] < count / 2 for item in group):
            chosen += group
            taken.update(item.label for item in group)
    return chosen
