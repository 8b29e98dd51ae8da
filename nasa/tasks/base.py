"""What a task gives the methods and the workflows: a pool of rows to fit to, and its metrics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from nasa.backends.base import Capability, Predictions
from nasa.core.arrays import Bools, Floats, Ints
from nasa.core.items import Item, labelled_places, without_labels
from nasa.core.options import FitOptions, OutOfDomain, ScoreOptions, Select
from nasa.core.runs import Progress, Tick
from nasa.data.dataset import Dataset
from nasa.data.splits import Splits, Testing
from nasa.delta.file import Delta, Tensors
from nasa.delta.manifest import Harm, TunedHead
from nasa.delta.readout import Readout, Site, SiteHeads
from nasa.predictor import Chunks, Outcomes, Predictor
from nasa.prompting.prompts import Examples
from nasa.reports.alignment import Step
from nasa.reports.answers import UNMEASURED
from nasa.reports.evaluation import Flips
from nasa.reports.gate import Check
from nasa.reports.results import AnyAlignReport, AnyEvaluation, AnyScoreReport
from nasa.reports.rows import offer_decisions
from nasa.reports.warnings import (
    EndpointUse,
    bound_warnings,
    domain_warnings,
    endpoint_use,
    mass_warnings,
    repeat_warnings,
    require_measured,
    unmeasured_warnings,
)
from nasa.stats.bootstrap import Interval
from nasa.stats.calibration import abstaining
from nasa.stats.consistency import NasTotals
from nasa.tasks.judging import Judge

MAX_POOL = 2000
"""The most rows whose head outputs are held at once. For an 8B model they take 800 MB."""
Reads = Literal["logits", "heads", "rows"]
"""What a method fits to: the base's logits, the heads' outputs, or the training rows, which it runs itself."""


@dataclass(frozen=True)
class Features:
    """What a read-out is fitted to: a row for each item, or for each option where the items have their own."""

    heads: SiteHeads
    targets: Floats  # [rows] or [rows, outputs]
    groups: Sequence[str]
    owners: Ints
    """The item that each row belongs to."""
    prior: tuple[Floats, Bools] | None = None
    """The model's own logit for each row and whether the row is right, where the read-out may weigh that logit in."""
    head_size: int = 0
    """The width of a head, where the heads are to be weighed by their fit."""
    usual: Site | None = None
    """The site to keep unless the rows show that another will do. Without it, the one that scores best is kept."""

    def at(self, site: Site) -> "Features":
        return replace(self, heads={site: self.heads[site]})


class Trial(NamedTuple):
    """One method that `auto` tried or passed over. `figure` is the one that the task compares methods by."""

    method: str
    kept: bool
    figure: Interval | None
    rows: int
    seconds: float
    note: str


@dataclass(frozen=True)
class Fitted:
    """The parts of a delta that a method fitted, and what the report says of the fit."""

    calibration: Any
    scores: Floats = field(default_factory=lambda: np.zeros(0))
    """The scores of the pool's first items before calibration. None comes from a fit that saw its own item."""
    size: int = 0
    """The number of the pool's items that it was fitted on."""
    refit: Callable[[Ints], "Fitted"] | None = None
    """The same fit on some of the pool's items, for a method that is quick enough to be cross-validated."""
    p_value: float | None = None
    """How often the method does as well on shuffled labels, where it could try that itself."""
    readout: Readout | None = None
    tensors: Tensors = field(default_factory=dict)
    heads: tuple[TunedHead, ...] = ()
    harm: Harm | None = None
    select: Select | None = None
    steps: Sequence[Step] = ()
    probing_items: int = 0
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    method: str | None = None
    """The name of the method that was kept, where several were tried."""
    trials: Sequence[Trial] = ()


class Measured(NamedTuple):
    """The decisions of each treatment on some test items, with what else the run showed."""

    items: Sequence[Item]
    treatments: Mapping[str, Any]
    flags: Bools | None
    endpoint: EndpointUse | None
    warnings: Sequence[str] = ()
    nas: tuple[NasTotals, NasTotals] | None = None
    """The NAS of the base and of the delta."""


class Evidence(NamedTuple):
    """What an alignment can add to its test items, for the test against chance."""

    items: Sequence[Item] = ()
    scores: Floats = np.zeros(0)
    """The delta's scores of `items`, which played no part in how it ranks."""
    labelled: int | None = None
    """The number of labelled rows that the test items were held out of, if they were."""
    p_value: float | None = None
    """The method's own test, which takes the place of the plain one."""


class Pool(ABC):
    """The labelled items that the untuned model has read, on any part of which a method can fit without running it."""

    revisable: ClassVar[bool] = False
    """Whether a delta of this type can be recentred, or be given a new error budget."""
    can_shuffle: ClassVar[bool] = False
    """Whether a fit can be tested on shuffled labels. If not, `auto` repeats its choice in each fold."""

    items: Sequence[Item]
    labels: Bools | Ints
    base: Floats  # [the first items] or [the first items, options]
    """The base's own scores."""
    heads: SiteHeads | None = None
    features: Features | None = None
    testing: Testing
    """How a fit to this pool is tested. It is `cross_validation` only if the pool holds every labelled row."""
    is_sample: bool = False
    """Whether `widen` can have the base answer more of the items."""
    train = validation = Examples((), ())
    """The rows of a method that runs the model itself. The pool's first items are the validation rows."""
    predictions: Predictions
    """The base's predictions for the validation rows."""
    seconds: float = 0
    """How long the model took to read the pool."""
    warnings: list[str]

    def __init__(self, test: Chunks, splits: Splits, options: FitOptions, progress: Progress) -> None:
        self.backend = test.backend
        self.test = test
        self.splits = splits
        self.options = options
        self.progress = progress

    @staticmethod
    @abstractmethod
    def check(options: FitOptions) -> None:
        """Raise a `ValueError` for an option that this type of question has no use for."""

    @staticmethod
    @abstractmethod
    def split(data: Dataset, test: Dataset | None, options: FitOptions, reads: Reads) -> Splits:
        """Say which rows are used for what. It needs no model, so bad data is refused before one loads."""

    @abstractmethod
    def read(self, reads: Reads, needs: Collection[Capability]) -> None:
        """Run the base, for a method that has these needs."""

    def widen(self) -> None:
        raise NotImplementedError

    def more_features(self) -> Iterable[Features]:
        """Read the training rows that did not fit in the pool, a shard at a time."""
        return ()

    def by_item(self, scores: Floats) -> Floats:
        """Arrange the scores of the features' rows by item."""
        return scores

    def calibrate(self, scores: Floats, rows: Ints) -> Any:
        """Fit a calibration to some items' scores. `scores` has an entry for each of the pool's first items."""
        own = scores[rows]
        return abstaining(self.fit_calibration(own, self.labels[rows]), own, self.options.abstain_share)

    @abstractmethod
    def fit_calibration(self, scores: Floats, labels: Any) -> Any: ...

    def decide(self, fitted: Fitted, rows: Ints) -> Any:
        """Return a fit's decisions on some items."""
        return fitted.calibration.decide(fitted.scores[rows])

    @abstractmethod
    def draws(self, fits: Sequence[Fitted], rows: Ints) -> Floats:  # [fits, 1 + resamples]
        """Return the figure that fits are compared by, where higher is better, on the rows and on resamples of them."""

    @abstractmethod
    def measured(self, calibrated: Any, served: Any, flags: Bools | None, policy: OutOfDomain) -> Measured:
        """Return the treatments, from the cross-validated decisions of a calibration and of the method."""

    @abstractmethod
    def manifest_fields(self, fitted: Fitted, base_calibration: Any) -> dict[str, Any]:
        """Return the fields of the manifest that hold the calibrations."""

    @staticmethod
    @abstractmethod
    def with_budget(model: Predictor, rows: Chunks, options: FitOptions, tick: Tick) -> tuple[Delta, Evidence]:
        """Set the error budget of the model's delta, and that of the calibration which it is compared with."""

    @abstractmethod
    def report(self, delta: Delta, fitted: Fitted, unlabelled: Chunks, /, **shared: Any) -> AnyAlignReport:
        """Return the alignment's report. `shared` has the fields that every type's has."""


class TaskMetrics(ABC):
    """How a type of question is scored, evaluated and gated. `shared` has the fields that every type's report has."""

    limits: ClassVar[Mapping[str, str]]
    """The gate's absolute limits, each with the name of its figure."""
    changes: ClassVar[Mapping[str, float | None]]
    """The gate's limits on a change from the baseline, with their defaults."""
    needs_labels: ClassVar[tuple[str, str]]
    """What a baseline is compared on, and which labels that takes, for a message."""

    @abstractmethod
    def score(
        self,
        model: Predictor,
        chunks: Chunks,
        repeats: Bools,
        options: ScoreOptions,
        progress: Progress,
        /,
        **shared: Any,
    ) -> AnyScoreReport:
        """Measure a model. The labels of the `repeats`, which its delta was made from, count in no figure."""

    @abstractmethod
    def compare(self, model: Predictor, chunks: Chunks, progress: Progress) -> Measured:
        """Run a delta and its base on the same items."""

    @abstractmethod
    def evaluation(
        self, measured: Measured, delta: Delta, evidence: Evidence, seed: int, /, **shared: Any
    ) -> AnyEvaluation: ...

    @abstractmethod
    def draw_merits(self, treatments: Sequence[Any], items: Sequence[Item], seed: int) -> Floats:
        """Return each treatment's accuracy, or minus its mean absolute error, on the items and on resamples."""

    @abstractmethod
    def figure_of(self, evaluation: Any, treatment: str) -> Interval:
        """Return a treatment's value of the figure that methods are compared by."""

    @abstractmethod
    def can_rank(self, train: Sequence[Item], test: Sequence[Item]) -> bool:
        """Return whether a rival with no model can be fitted to these labelled items, and be tested on the others."""

    @abstractmethod
    def targets(self, items: Sequence[Item]) -> Floats:
        """Return what such a rival is fitted to."""

    @abstractmethod
    def rival_draws(
        self, known: Floats, train: Sequence[Item], scores: Floats, test: Sequence[Item], seed: int
    ) -> Floats:  # [1 + resamples]
        """Return the figure of its `scores` of the test items. `known` has its out-of-fold scores of the others."""

    def require_limits(self, names: Collection[str], data: Dataset) -> None:  # noqa: B027
        """Refuse a limit of the gate that cannot be checked on this data."""

    @abstractmethod
    def checks(self, reports: Sequence[Any], items: Sequence[Item], judge: Judge) -> Iterator[Check]:
        """Check the first report. The second, if there is one, is its baseline."""

    @abstractmethod
    def extremes(self, report: Any, items: Sequence[Item]) -> Iterator[list[Any]]:
        """Yield the report's `per_item` with the answers that are open at each end of what they could be."""

    def flips(self, items: Sequence[Item], before: Any, after: Any) -> Flips | None:
        """Return the items that changed sides between two sets of decisions."""
        return None


def scored_items(
    model: Predictor, items: Sequence[Item], outcomes: Outcomes, repeats: Bools, *, has_probabilities: bool
) -> tuple[Iterator[dict[str, Any]], dict[str, Any]]:
    """Return the fields that every type's score report has for each item, and its own that come from the outcomes.

    Stop if many items got no answer.
    """
    texts = getattr(outcomes.details, "texts", ())
    require_measured(outcomes.reasons, texts)
    offer_decisions(items, outcomes.decisions, repeats, has_confidence=has_probabilities)
    flags = model.shown_flags(outcomes)
    per_item = (
        {
            "id": item.id,
            "label": item.label,
            "out_of_domain": None if flags is None else bool(flags[row]),
            "bounded": outcomes.bounded[row],
            "repeat": repeats[row],
            "unmeasured": outcomes.reasons[row] in UNMEASURED,
            "by_fallback": outcomes.by_fallback[row],
        }
        for row, item in enumerate(items)
    )
    endpoint = endpoint_use(model.backend, outcomes.bounded, outcomes.is_open)
    warnings = (
        *repeat_warnings(int(repeats.sum())),
        *unmeasured_warnings(outcomes.reasons, texts),
        *domain_warnings(outcomes.flags & ~outcomes.by_fallback, model.policy),
        *(model.fallback.warnings if model.fallback else ()),
        *mass_warnings(outcomes.label_mass),
        *bound_warnings(endpoint, len(items)),
    )
    return per_item, {"endpoint": endpoint, "warnings": warnings}


def answered_by_all(reports: Sequence[AnyScoreReport], items: Sequence[Item]) -> tuple[list[Item], list[Any]]:
    """Return the labelled items that got an answer in every report, and each report's decisions on them."""
    unmeasured = np.any([[item.unmeasured for item in report.per_item] for report in reports], axis=0)
    rows, labelled = labelled_places(without_labels(items, unmeasured))
    return labelled, [report.decisions().take(rows) for report in reports]
