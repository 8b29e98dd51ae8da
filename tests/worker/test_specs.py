from typing import get_args

from nasa.template import NAMED
from worker.specs import TemplateName


def test_jobs_take_every_named_template():
    assert set(get_args(TemplateName)) == set(NAMED)
