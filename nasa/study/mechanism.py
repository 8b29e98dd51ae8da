"""The experiments on mechanism: whether NAS follows the answer, and whether its heads are shared and causal."""

from collections import Counter
from itertools import combinations
from operator import itemgetter

import numpy as np
from scipy.stats import rankdata

from nasa.backends.local import Edits
from nasa.core.arrays import Floats
from nasa.core.heads import Head
from nasa.methods.ridge import correlation
from nasa.stats.calibration import sigmoid
from nasa.stats.consistency import TOP_SHARE
from nasa.stats.metrics import labels_of
from nasa.study.context import PAPER, StudyContext, digest
from nasa.study.figures import Results, Samples, averaged, gain, mean_of, resamples, table

_TOP_HEADS = 30
_RANDOM_SETS = 3


def confidence(study: StudyContext) -> Results:
    results = {}
    for name, items in study.tests.items():
        predictions = study.predict(items)
        nas = predictions.item_nas
        per_token = nas / [len(prompt.input_ids) - prompt.first_row for prompt in study.backend.encode(items)]
        columns = np.stack([nas, per_token, -predictions.logit])
        samples = [_correlations(*columns.repeat(counts, axis=1)) for counts in resamples(items).astype(int)]
        results[name] = dict(
            zip(("Pearson", "Spearman", "Spearman, NAS per token"), np.transpose(samples), strict=True)
        )
    spearman = averaged(results.values())["Spearman"]
    yield gain("NAS follows the confidence in No.", "mean Spearman correlation", spearman, 0.1)
    yield table("An item's NAS against its probability of No", results, "dataset")


def _correlations(nas: Floats, per_token: Floats, no: Floats) -> list[float]:
    ranks = rankdata(no)
    return [correlation(nas, sigmoid(no)), correlation(rankdata(nas), ranks), correlation(rankdata(per_token), ranks)]


def overlap(study: StudyContext) -> Results:
    if len(study.tests) < 2:
        yield "Heads are compared between datasets, so this needs two --data files or more."
        return
    total = study.backend.layer_count * study.backend.layout.heads
    count = min(_TOP_HEADS, max(1, round(total * TOP_SHARE)))
    tops = {}  # masks, as [1 + resamples, heads]
    for name, items in study.tests.items():
        nas = (resamples(items) * labels_of(items)) @ study.predict(items).nas.reshape(-1, total)
        tops[name] = ((-nas).argsort().argsort() < count) & (nas > 0)

    everywhere = np.all(list(tops.values()), axis=0).sum(axis=1) / count
    excess = everywhere - (count / total) ** (len(tops) - 1)
    yield gain("The same heads favour No on every dataset.", "share that is in every set, beyond chance", excess, 0.25)
    shares = {(a, b): {"shared": (tops[a] & tops[b]).sum(axis=1) / count} for a, b in combinations(tops, 2)}
    yield table(f"The {count} heads of highest NAS on each dataset's gold-Yes items", shares, "dataset", "other")
    yield f"By chance, two sets of heads would share {count / total:.3f}."


def knock_out(study: StudyContext) -> Results:
    chosen = study.heads(PAPER)
    rng = study.rng()
    sets = {"none": [], "the chosen heads": chosen}
    for number in range(1, _RANDOM_SETS + 1):
        sets[f"random heads, set {number}"] = _same_layers(chosen, study.backend.layout.heads, rng)
    subsample = study.subsampled()
    results = {name: _masked_heads(subsample, heads) for name, heads in sets.items()}

    unmasked, shift, *controls = (study.sign * result["shift in logit"] for result in results.values())
    side, other = ("No", "Yes")[:: study.sign]
    yield gain(
        f"The heads that favour {side} cause some of the lean.",
        f"shift in logit towards {other}, beyond the largest of random heads or none",
        shift - max(unmasked, *controls, key=itemgetter(0)),
        0.05,
    )
    yield table(f"{len(chosen)} heads cannot see the label words; mean over the datasets", results, "masked_heads")
    yield f"The interval covers the choice of items, not that of the {_RANDOM_SETS} random sets."


def _same_layers(chosen: list[Head], heads: int, rng: np.random.Generator) -> list[Head]:
    """Draw as many heads in each layer as `chosen` has there, avoiding the chosen ones as far as possible."""
    return [
        head
        for layer, count in Counter(head.layer for head in chosen).items()
        for head in sorted((Head(layer, int(n)) for n in rng.permutation(heads)), key=chosen.__contains__)[:count]
    ]


def _masked_heads(study: StudyContext, heads: list[Head]) -> Samples:
    edits = Edits(id=digest(["blinded", sorted(heads)]) if heads else "base", masked_heads=frozenset(heads))
    return averaged(
        {"shift in logit": mean_of(study.predict(items, edits).logit - study.predict(items).logit, resamples(items))}
        | study.measure(items, edits)
        for items in study.tests.values()
    )
