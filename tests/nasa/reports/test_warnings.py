from typing import get_args

import pytest

from nasa import ModelError
from nasa.backends.base import Failure
from nasa.reports.answers import ABSTAIN_REASONS, UNMEASURED, AbstainReason
from nasa.reports.warnings import answered_rows, require_measured, unmeasured_warnings


@pytest.mark.parametrize("kind", get_args(AbstainReason))
def test_every_kind_of_missing_answer_is_warned_of_and_stops_a_run_and_no_other_abstention_does(kind):
    assert ABSTAIN_REASONS[kind]
    assert len(unmeasured_warnings([kind])) == (kind in UNMEASURED)
    if kind in UNMEASURED:
        with pytest.raises(ModelError, match="on 1 of 2 items"):
            require_measured([kind, None])
    else:
        require_measured([kind])


@pytest.mark.parametrize("failure", get_args(Failure))
def test_every_failure_of_a_back_end_is_a_missing_answer_whose_row_is_left_out(failure):
    assert failure in UNMEASURED
    rows, warnings = answered_rows([failure, "unsure", "no_label_word", *[None] * 7])
    assert (rows, len(warnings)) == (list(range(1, 10)), 1)
