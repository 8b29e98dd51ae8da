import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import nasa
from nasa.delta.file import read_delta
from nasa.delta.readout import Site, candidate_sites
from nasa.methods.ridge import RidgeFitter, cheapest_site
from nasa.tasks.base import Features
from tests.synthetic import SyntheticBackend, synthetic_rows
from tests.tiny import backend_of, head_outputs, learnable_rows

FRESH = synthetic_rows(400, start=10_000)


def auroc(model, rows):
    return roc_auc_score([row["label"] for row in rows], [one.probability for one in model.decide(rows).answers])


def test_a_read_out_learns_what_the_logit_lacks_and_stops_the_pass_early(out):
    model = nasa.Model(backend := SyntheticBackend())
    report = model.align(synthetic_rows(200), out=out, method="readout")
    assert backend.passes == [(200, False)]
    result = report.evaluation
    assert (report.method, report.usable, result.verdict, result.cross_validated) == ("readout", True, "beat", True)
    assert (result.items, report.rows.train, report.readout.logit_weight, report.heads) == (200, 200, 0, ())
    assert result.calibrated.auroc == result.base.auroc < 0.6
    assert auroc(model.with_delta(out), FRESH) == pytest.approx(result.aligned_calibrated.auroc, abs=0.04)
    backend.passes.clear()
    [answer] = model.with_delta(out).decide(FRESH[:1]).answers
    assert (backend.passes, answer.label_mass, answer.answered_by) == ([(1, True)], None, "delta")


def test_the_logit_is_used_where_it_knows_more_than_the_heads(out):
    model = nasa.Model(SyntheticBackend(head_signal=0, logit_signal=3))
    assert model.align(synthetic_rows(40), out=out, method="readout").readout.logit_weight > 0
    assert auroc(model.with_delta(out), FRESH) > auroc(model, FRESH) - 0.03
    assert model.with_delta(out).decide(FRESH[:1]).answers[0].label_mass == 1


def test_copies_of_a_row_in_other_folds_do_not_flatter_noise(out):
    report = nasa.Model(SyntheticBackend(head_signal=0)).align(
        synthetic_rows(40) * 4, out=out, method="readout", keep_unusable=True
    )
    assert report.usable is False
    assert report.evaluation.summary.startswith("The result cannot be told from chance")
    assert any("Do not rely" in warning for warning in report.warnings)
    assert out.exists()


def test_noise_is_seldom_called_usable(out):
    model = nasa.Model(SyntheticBackend(head_signal=0))
    reports = [
        model.align(synthetic_rows(40, start=40 * n), out=out, method="readout", keep_unusable=True) for n in range(20)
    ]
    assert sum(report.usable for report in reports) <= 2


def test_a_test_file_is_never_fitted_on_and_is_served_as_reported(model, out):
    rows = learnable_rows(260)[100:]
    rows = rows[::5] + rows[1::5] + rows[2::5] + rows[3::5] + rows[4::5]  # every part has numbers of every kind
    first = read_delta(model.align(rows[:80], test=rows[80:120], out=out, method="readout").path).id
    second = model.align(rows[:80], test=rows[120:], out=out, method="readout")
    assert (first, second.evaluation.cross_validated, second.evaluation.items) == (read_delta(out).id, False, 40)
    answers = model.with_delta(out).decide(rows[120:]).answers
    brier = np.mean([(one.probability - row["label"]) ** 2 for one, row in zip(answers, rows[120:], strict=True)])
    assert brier == pytest.approx(second.evaluation.aligned_calibrated.brier, abs=1e-4)
    assert model.with_delta(out).score(rows[120:]).metrics.brier == pytest.approx(brier, abs=1e-4)
    assert second.evaluation.aligned_calibrated.auroc > 0.9


def test_many_rows_are_fitted_in_shards_that_are_never_held_together(out, monkeypatch):
    for module in ("nasa.tasks.predicate", "nasa.methods.readout"):
        monkeypatch.setattr(f"{module}.MAX_POOL", 150)
    model = nasa.Model(backend := SyntheticBackend(head_signal=0.6))
    report = model.align(synthetic_rows(1000), out=out, method="readout")
    held = [size for size, stopped_early in backend.passes if stopped_early]
    assert held == [150] * 4 + [200, 300]  # the shards, the validation rows and the guard's sample
    assert (report.evaluation.cross_validated, report.rows.train, report.usable) == (False, 600, True)
    many = auroc(model.with_delta(out), FRESH)
    model.align(synthetic_rows(40), out=out, method="readout", keep_unusable=True)
    assert many > auroc(model.with_delta(out), FRESH) + 0.03


def test_a_base_rate_and_an_error_budget_hold_with_a_read_out(out):
    model, noes = nasa.Model(SyntheticBackend(head_signal=0.6)), synthetic_rows(2000, start=10_000)[1::2]
    model.align(synthetic_rows(600), out=out, method="readout", max_false_accept=0.05)
    assert np.mean([one.decision == "yes" for one in model.with_delta(out).decide(noes).answers]) <= 0.05
    even, rare = (model.align(synthetic_rows(100), out=out, method="readout", yes_share=s) for s in (0.5, 0.1))
    assert rare.calibration.offset == pytest.approx(even.calibration.offset + np.log(1 / 9))


def test_unlabelled_rows_are_not_fitted_on_and_the_least_sure_are_listed(out):
    model, rows = nasa.Model(SyntheticBackend()), synthetic_rows(60)
    bare = [{"question": row["question"], "id": f"u{n}"} for n, row in enumerate(FRESH[:100])]
    report = model.align(rows + bare, out=out, method="readout")
    answers = sorted(model.with_delta(out).decide(bare).answers, key=lambda one: abs(one.probability - 0.5))
    unsure = [one.id for one in answers if not one.out_of_domain][:10]
    assert [item.id for item in report.to_label if item.id in unsure] == unsure
    assert (len(report.to_label), report.evaluation.items) == (20, 60)
    assert "labelled items count" in " ".join(report.notes)
    with_bare = read_delta(out).revised(recipe=None).id
    model.align(rows, out=out, method="readout")
    assert read_delta(out).revised(recipe=None).id == with_bare


def test_copies_of_labelled_rows_and_open_questions_are_not_offered_for_labelling(out):
    rows = [row | {"candidate": "it"} for row in synthetic_rows(41)]
    bare = [{"question": row["question"], "candidate": "it"} for row in rows[35:]] + [{"question": "a 99 True"}]
    report = nasa.Model(SyntheticBackend()).align(rows[:40] + bare, out=out, method="readout")
    assert [item.question for item in report.to_label] == [rows[40]["question"]]


@pytest.mark.parametrize("method", ["readout", "auto", "calibrate"])
@pytest.mark.parametrize("shape", ["fewest", "skewed", "one large group", "many domains"])
def test_oddly_shaped_data_is_fitted(out, method, shape):
    rows = synthetic_rows(400)
    rows = {
        "fewest": rows[:16],
        "skewed": rows[1::2] + rows[:16:2],
        "one large group": rows[:40] + rows[:1] * 60,
        "many domains": [row | {"domain": str(n // 2 % 19)} for n, row in enumerate(rows)],
    }[shape]
    report = nasa.Model(SyntheticBackend(4, 6)).align(rows, out=out, method=method)
    assert (report.usable, report.evaluation.items) == (True, len(rows))


@pytest.mark.parametrize("depth", [1, 2, 3, 12, 32, 126])
def test_every_band_lies_within_the_model(depth):
    assert all(0 <= band.start < band.stop <= depth for band, _ in candidate_sites(depth, turn_end=True))


def test_the_one_head_that_knows_is_found_among_many(out):
    figures = []
    for head_size in (0, 2):
        backend = SyntheticBackend(head_signal=1.2, width=400)
        backend.head_size = head_size
        nasa.Model(backend).align(synthetic_rows(60), out=out, method="readout", keep_unusable=True)
        figures.append(auroc(nasa.Model(backend).with_delta(out), FRESH))
    assert figures[1] > figures[0] + 0.1


def test_weighing_the_heads_of_noise_flatters_no_rows_own_score():
    rng, site, rows = np.random.default_rng(0), Site(range(2)), np.arange(60)
    labels, figures = rows % 2 == 0, []
    for _ in range(20):
        heads = {site: rng.standard_normal((60, 2, 400), "f4")}
        features = Features(heads, 2.0 * labels - 1, list(map(str, rows)), rows, head_size=4, usual=site)
        figures.append(roc_auc_score(labels, RidgeFitter(features).fit(rows).scores))
    assert np.mean(figures) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("noises", "kept"), [((1.05, 1, 1), 0), ((2, 1, 1), 1), ((2, 1, 0.95), 1), ((1, 1, 0.5), 2)])
def test_the_cheapest_site_that_is_nearly_as_good_as_the_best_is_kept(noises, kept):
    rows, sites = np.arange(400), [Site(range(depth)) for depth in (1, 2, 3)]
    targets, noise = 2.0 * (rows % 2) - 1, np.random.default_rng(0).normal(size=400)
    scores = {site: targets + size * noise for site, size in zip(sites, noises, strict=True)}
    assert cheapest_site(scores, sites[1], targets, rows) == sites[kept]


def test_a_cheaper_site_that_only_luck_favours_is_not_kept():
    rng, sites, targets = np.random.default_rng(0), [Site(range(1)), Site(range(2))], np.resize([1.0, -1.0], 100)
    draws = (
        {sites[0]: targets + rng.normal(0, 1.3, 100), sites[1]: targets + rng.normal(0, 1, 100)} for _ in range(100)
    )
    assert sum(cheapest_site(scores, sites[1], targets, np.arange(100)) == sites[0] for scores in draws) <= 8


@pytest.mark.parametrize("pool", [2000, 110])
def test_a_read_out_at_the_end_of_the_turn_has_its_guard_at_the_last_token_and_answers_as_reported(
    pool, model, out, monkeypatch
):
    monkeypatch.setattr("nasa.methods.ridge.cheapest_site", lambda scores, *_: next(iter(scores)))
    monkeypatch.setattr("nasa.tasks.predicate.MAX_POOL", pool)
    rows = learnable_rows(190)
    report = model.align(rows[:160], test=rows[160:], out=out, method="readout", keep_unusable=True)
    assert "at the end of the user's turn" in report.fit_summary
    verifier, backend, guard = model.with_delta(out), backend_of(model), read_delta(out).guard
    answers = verifier.decide(rows[160:]).answers
    items = [nasa.Item(row["question"]) for row in rows[160:]] + [nasa.Item("Why? " * n) for n in range(1, 20)]
    flags = guard.flags(head_outputs(backend, backend.encode(items), guard.info.layers)[1])
    assert [one.out_of_domain for one in verifier.decide(items).answers] == flags.tolist()
    assert flags[:30].mean() < 0.2 < flags[30:].mean()
    brier = np.mean([(one.probability - row["label"]) ** 2 for one, row in zip(answers, rows[160:], strict=True)])
    assert brier == pytest.approx(report.evaluation.aligned_calibrated.brier, abs=1e-4)
    assert sum(one.out_of_domain for one in answers) == report.evaluation.out_of_domain

    base = model.score(rows[160:], one_order=True)
    assert report.evaluation.base.brier == pytest.approx(base.metrics.brier, abs=1e-5)
    assert verifier.score(rows[160:], one_order=True).nas == pytest.approx(base.nas, rel=1e-4)


def test_the_report_has_the_heads_that_are_read_beside_those_of_the_highest_nas(model, out):
    rows = learnable_rows(60)
    report = model.align(rows, out=out, method="readout", keep_unusable=True)
    backend, readout = backend_of(model), read_delta(out).readout
    own, heads = head_outputs(
        backend, backend.encode([nasa.Item(**row) for row in rows]), readout.info.layers, nas=True
    )
    first, highest = report.read_heads[0], min(report.read_heads, key=lambda one: one.nas_rank)
    part = (
        (heads * readout.weight[0]).reshape(60, -1, 4, 8)[:, first.layer - readout.info.first_layer, first.head].sum(1)
    )
    total = readout.project(heads)[:, 0]
    assert first.share == pytest.approx(np.cov(part, total)[0, 1] / total.var(ddof=1), abs=1e-3)
    assert (highest.nas_rank, highest.nas) == (1, pytest.approx(own.head_nas.max(), abs=1e-4))
