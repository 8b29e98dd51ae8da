import os
import shutil

import pytest

import nasa
from nasa.engine.checkpoint import find_checkpoint


def test_a_checkpoint_that_is_overwritten_on_s3_is_fetched_again(s3, tiny, other_tiny):
    for source in (tiny, other_tiny):
        shutil.copytree(source, s3.bucket / "latest", dirs_exist_ok=True)
        (s3.bucket / "latest/pytorch_model.bin").write_text("pickled")
        found = nasa.load("s3://bucket/latest/")
        assert (found.name, found.fingerprint) == ("s3://bucket/latest", nasa.load(source).fingerprint)
    assert not (find_checkpoint("s3://bucket/latest").folder / "pytorch_model.bin").exists()


def test_copies_past_the_latest_four_go_once_they_are_surely_unused(s3, tiny):
    def copy(step):
        shutil.copytree(tiny, s3.bucket / f"steps/{step}", dirs_exist_ok=True)
        return find_checkpoint(f"s3://bucket/steps/{step}", with_weights=False).folder

    copies = [copy(step) for step in range(6)]
    os.utime(copies[0], (0, 0))
    assert [folder.exists() for folder in [*copies, copy(6)]] == [False] + [True] * 6


def test_an_empty_prefix_is_named(s3):
    with pytest.raises(nasa.ModelError, match="s3://bucket/absent"):
        find_checkpoint("s3://bucket/absent")
