"""Fifty labels: the read-out against that of the last release, and what else was tried on the training files."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

import nasa
from benchmarks.verifier.run import TASKS, TEST_ROWS, Run, draw, mean_of, rows
from nasa.backends.passes import read_sites
from nasa.core.items import group_keys, row_keys, unseen
from nasa.delta.readout import candidate_sites, usual_site
from nasa.methods.ridge import RidgeFitter, fit_blend, projected
from nasa.stats.metrics import labels_of
from nasa.tasks.base import Features
from tests.tiny import backend_of

_LABELS, _DRAWS, _MORE = 50, 10, 20
_EXAMPLES, _EXAMPLE_ROWS, _EXAMPLE_SETS = 8, 130, 2


def scores_of(backend, train, test, *, released: bool = False, blend: bool = True) -> np.ndarray:
    """Fit a read-out and score the test items. That of fa93ada kept the best of five bands, and weighed no head."""
    sites = candidate_sites(backend.layer_count) if released else [usual_site(backend.layer_count)]
    (known, heads), (fresh, test_heads) = (read_sites(backend, backend.encode(part), sites) for part in (train, test))
    labels, every = labels_of(train), np.arange(len(train))
    features = Features(heads, 2.0 * labels - 1, group_keys(train), every)
    if not released:
        features = replace(features, head_size=backend.head_size, usual=sites[0])
    fit = RidgeFitter(features).fit(every)
    scores = projected(test_heads[fit.site], fit.weight, fit.offset)
    return fit_blend(fit.scores, known.logit, labels).apply(scores, fresh.logit) if blend else scores


def few(run: Run) -> None:
    """On the test files. `auto` is given no test file, so its verdict rests on the fifty rows alone."""
    model, gains, refused = run.model(), [], []
    for task in TASKS:
        figures = defaultdict(list)
        for seed in range(_DRAWS):
            train = draw(task, _LABELS, seed)
            test = unseen(rows(task, "test", TEST_ROWS), row_keys(train))
            released = scores_of(backend_of(model), train, test, released=True)
            figures["fa93ada"].append(roc_auc_score(labels_of(test), released))
            for method in ("readout", "auto"):
                report = model.align(train, method=method, keep_unusable=True, out=(out := run.out / "few"))
                answers = model.with_delta(out).decide(test).answers
                figures[method].append(roc_auc_score(labels_of(test), [one.probability for one in answers]))
            figures["accuracy"].append(np.mean([one.probability > 0.5 for one in answers] == labels_of(test)))
            refused += [not report.usable] * bool(figures["auto"][-1] > 0.7)
        gains.append(np.subtract(figures["readout"], figures["fa93ada"]))
        print(f"\n{task}:", "; ".join(f"{name} {mean_of(values)}" for name, values in figures.items()))
        run.targets.check(f"{task}: gain in AUROC, {mean_of(gains[-1])}", gains[-1].mean(), minimum=-0.02)
    run.targets.check(f"mean gain in AUROC, {mean_of(gains)}", np.mean(gains), minimum=0.02)
    run.targets.check(f"share refused, of {len(refused)} draws above 0.7", np.mean(refused), maximum=0.2)


def _show_gains(results: dict[str, dict[str, list[float]]]) -> None:
    first = np.array(list(next(iter(results.values())).values()))
    for name, by_task in results.items():
        gains = np.array(list(by_task.values())) - first
        print(
            f"{name}: {mean_of(first + gains)}, a gain of {mean_of(gains)}",
            dict(zip(by_task, gains.mean(1).round(3).tolist(), strict=True)),
        )


def priors(run: Run) -> None:
    """Each draw is tested on half of its training file's other rows. The other half are the unlabelled ones."""
    backend, results = backend_of(run.model()), defaultdict(lambda: defaultdict(list))
    for task in TASKS:
        for seed in range(_DRAWS):
            train = draw(task, _LABELS, seed)
            others = unseen(rows(task, "train", 400), row_keys(train))
            test, spare = others[: len(others) // 2], others[len(others) // 2 :]
            spare = unseen(spare, row_keys(test))
            guesses = scores_of(backend, train, spare)
            by_doubt = abs(guesses).argsort()
            sure = [replace(spare[row], label=bool(guesses[row] > 0)) for row in by_doubt[len(spare) // 2 :]]
            scores = {
                "as it is": scores_of(backend, train, test),
                "as released": scores_of(backend, train, test, released=True),
                "without the base's logit": scores_of(backend, train, test, blend=False),
                "self-training": scores_of(backend, [*train, *sure], test),
                "20 more labels, at random": scores_of(backend, [*train, *spare[:_MORE]], test),
                "20 more, least sure": scores_of(backend, train + [spare[row] for row in by_doubt[:_MORE]], test),
            }
            for name, values in scores.items():
                results[name][task].append(roc_auc_score(labels_of(test), values))
    _show_gains(results)


def examples(run: Run) -> None:
    """Eight of the fifty rows as worked examples in the prompt, and the other 42 to fit."""
    plain, results = backend_of(run.model()), defaultdict(lambda: defaultdict(list))
    for task in run.tasks:
        items = rows(task, "train", _EXAMPLE_ROWS + _EXAMPLES * _EXAMPLE_SETS)
        for start in range(_EXAMPLE_ROWS, len(items), _EXAMPLES):
            shown = [items[start + row] for row in np.random.default_rng(start).permutation(_EXAMPLES)]
            texts = [plain.template.values(item) | {"label": item.label} for item in shown]
            worked = plain.with_template(nasa.Template(examples=texts))
            for seed in range(_DRAWS):
                train = draw(task, _LABELS - _EXAMPLES, seed, _EXAMPLE_ROWS)
                test = unseen(items[:_EXAMPLE_ROWS], row_keys([*train, *shown]))
                both = {"as it is": scores_of(plain, train + shown, test), "examples": scores_of(worked, train, test)}
                for name, values in both.items():
                    results[name][task].append(roc_auc_score(labels_of(test), values))
    _show_gains(results)
