import os

import pytest

import nasa
from nasa.checkpoints.checkpoint import find_checkpoint


def test_a_checkpoint_that_is_overwritten_on_s3_is_fetched_again(s3, tiny, other_tiny, tmp_path):
    (tmp_path / "pytorch_model.bin").write_text("pickled")
    s3.put(tmp_path, "latest")
    for source in (tiny, other_tiny):
        s3.put(source, "latest")
        model = nasa.load("s3://bucket/latest/")
        assert (model.name, model.fingerprint) == ("s3://bucket/latest", nasa.load(source).fingerprint)
    assert not (find_checkpoint("s3://bucket/latest").folder / "pytorch_model.bin").exists()


def test_a_checkpoint_that_has_not_changed_keeps_its_copy(s3, tiny):
    s3.put(tiny, "kept")
    assert find_checkpoint("s3://bucket/kept").folder == find_checkpoint("s3://bucket/kept/").folder


def test_copies_past_the_latest_four_go_once_they_are_surely_unused(s3, tiny):
    def copy(step):
        s3.put(tiny, f"steps/{step}")
        return find_checkpoint(f"s3://bucket/steps/{step}", with_weights=False).folder

    copies = [copy(step) for step in range(6)]
    os.utime(copies[0], (0, 0))
    assert [folder.exists() for folder in [*copies, copy(6)]] == [False] + [True] * 6


def test_an_empty_prefix_is_named(s3):
    with pytest.raises(nasa.ModelError, match="s3://bucket/absent"):
        find_checkpoint("s3://bucket/absent")
