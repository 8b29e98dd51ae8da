import os

import pytest

from nasa.core.errors import OptionError
from nasa.core.files import atomic_write, check_writable


def test_a_file_is_replaced_only_when_the_block_ends(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with atomic_write(path) as stream:
        stream.write(b"new")
        stream.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_keeps_the_old_file_and_leaves_no_temporary_file(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")

    def interrupted():
        with atomic_write(path) as stream:
            stream.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_missing_folders_are_made_by_the_write_and_not_by_the_check(tmp_path):
    path = tmp_path / "a" / "b" / ("x" * 250)
    check_writable(path)
    assert not list(tmp_path.iterdir())
    with atomic_write(path) as stream:
        stream.write(b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "cause"),
    [(".", "it is a folder"), ("file/a/out", "is a file, not a folder"), ("x" * 300, "too long")],
    ids=["folder", "under a file", "long name"],
)
def test_a_path_that_cannot_be_written_is_refused_beforehand(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(OptionError, match=cause):
        check_writable(tmp_path / name)


def test_a_folder_without_permission_is_refused_beforehand(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # modes do not bind root
    with pytest.raises(OptionError, match="no permission"):
        check_writable(tmp_path / "out")
