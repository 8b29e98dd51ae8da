from types import SimpleNamespace

import pytest

from nasa.delta.manifest import Rates
from nasa.schemas.responses import Drift
from service.cli.operations import drift


@pytest.mark.parametrize(("reviewed", "sampled", "is_explained"), [(15, 0, True), (15, 15, False), (3, 0, False)])
def test_random_reviews_that_give_no_accuracy_are_explained(capsys, reviewed, sampled, is_explained):
    recent = Rates(items=100, yes=0.46, abstained=0.02, out_of_domain=0, accuracy=None)
    counts = {"labelled": 45, "reviewed": reviewed, "sampled": sampled}
    one = Drift.model_construct(
        model="judge", recent=recent, at_fitting=None, true_yes_share=None, reasons=(), **counts
    )
    drift(client=SimpleNamespace(drift=lambda: [one]))
    shown = capsys.readouterr().out
    assert "- → 46%" in shown
    assert ("judge has no accuracy yet" in shown) == is_explained
