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


def test_only_the_latest_copies_are_kept(s3, tiny):
    for step in range(6):
        shutil.copytree(tiny, s3.bucket / f"steps/{step}")
        folder = find_checkpoint(f"s3://bucket/steps/{step}", with_weights=False).folder
    assert sum(path.is_dir() for path in folder.parent.iterdir()) == 4
    assert (folder / "config.json").exists()


def test_an_empty_prefix_is_named(s3):
    with pytest.raises(nasa.ModelError, match="s3://bucket/absent"):
        find_checkpoint("s3://bucket/absent")
