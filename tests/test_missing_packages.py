"""What `scripts/wheels` takes along to a machine with no network."""

import pytest

from scripts.missing_packages import missing, parse


def names(listing):
    return {pin.partition("==")[0] for pin in missing(parse(listing))}


def test_the_dev_tools_torch_and_s3_stay_behind():
    taken = names("")
    assert taken >= {"transformers", "tokenizers", "celery", "redis", "psycopg-binary", "pytest"}
    assert taken.isdisjoint({"torch", "sympy", "s3fs", "botocore", "mypy", "ruff", "playwright", "openai"})


@pytest.mark.parametrize(
    "listing",
    ["scipy, PyArrow.", "scipy==1.16.0\npyarrow @ file:///a.whl", "Package Version\n---\nscipy 1.16\npyarrow 99"],
)
def test_what_the_machine_has_stays_behind(listing):
    assert names("") - names(listing) == {"scipy", "pyarrow"}


def test_a_version_that_is_or_may_be_too_old_is_replaced():
    assert names("scipy==1.0, transformers, huggingface_hub") >= {"scipy", "transformers", "huggingface-hub"}
    assert "transformers" not in names("transformers==5.99")
