import numpy as np
import pytest

import nasa
from nasa.backends.base import Predictions
from nasa.reports.rows import receiving_rows
from tests.synthetic import SyntheticBackend, synthetic_rows


@pytest.mark.parametrize("label_mass", [0.9, np.nan])
def test_the_rows_of_a_score_have_a_confidence_only_if_its_answers_came_with_probabilities(label_mass):
    """An endpoint's answer that was read from the reply's text alone is a bound, with no label mass."""
    backend, rows = SyntheticBackend(), []
    backend.predict = lambda prompts, **_: Predictions(np.ones(20), np.full(20, label_mass), bounded=np.ones(20, bool))
    with receiving_rows(rows.extend):
        report = nasa.Model(backend).score(synthetic_rows(20))
    assert report.has_probabilities == (label_mass == 0.9)
    assert [(row.answer, row.confidence is not None) for row in rows] == [(True, report.has_probabilities)] * 20
