"""Gating a checkpoint as a verifier: it is fitted by an old delta's recipe before it is scored."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nasa.core.errors import OptionError
from nasa.core.options import DataOptions, ScoreOptions
from nasa.core.text import option
from nasa.data.dataset import Data, Dataset
from nasa.delta.file import read_delta
from nasa.methods.registry import AlignOptions
from nasa.predictor import Predictor
from nasa.reports.results import AnyScoreReport
from nasa.workflows.like import by_recipe
from nasa.workflows.source import ModelSource

Score = Callable[[ModelSource, Dataset, ScoreOptions], AnyScoreReport]


def fitting_first(
    source: ModelSource, train: Data, reading: DataOptions, align: Callable[..., object], score: Score
) -> Score:
    """Return `score`, made to fit each model that is to be like an old delta on the rows of `train`."""
    old = source.like and source.like.parsed_delta
    if bool(old) != (train is not None):
        raise OptionError(f"{option('like')} and {option('train')}, the labelled rows to fit on, go together.")
    if not old:
        return score
    if source.loaded and source.loaded.fallback:
        raise OptionError("Give the fallback to nasa.gate, and not to nasa.load, so that the old delta gets it too.")
    # A fit at chance is scored too, so that it can fail. The old examples stay, so that both have the same prompt.
    given = reading.model_dump(exclude_unset=True, exclude={"limit"})
    given |= {"keep_unusable": True, "examples": None, "recipe_only": True}
    options = by_recipe(AlignOptions.model_construct(**given), old.manifest)

    def fit_and_score(one: ModelSource, data: Dataset, scoring: ScoreOptions) -> AnyScoreReport:
        if not one.like:
            return score(one, data, scoring)
        with TemporaryDirectory() as folder:
            out = Path(folder, "delta.safetensors")
            align(replace(one, fallback=None), train, options, test=None, harm_data=None, out=out)
            loaded = one.loaded and Predictor(one.loaded.base, read_delta(out))
            return score(replace(one, delta=out, like=None, loaded=loaded), data, scoring)

    return fit_and_score
