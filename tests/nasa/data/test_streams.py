import os
import threading

from nasa.core.options import DataOptions
from nasa.data.dataset import ANY_FILE
from nasa.data.streams import open_streams
from tests.nasa.data.test_readers import FORMS, ROWS


def test_a_pipe_is_read_twice_from_a_copy_that_is_then_removed(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FORMS["gzip"](ROWS)], daemon=True).start()
    with open_streams(pipe, DataOptions(), ANY_FILE) as (stream,):
        assert [item.id for block in stream.items() for _, item in block] == ["pipe:2", "pipe:3", "pipe:4"]
        assert [row for _, row in stream.rows()] == ROWS
    assert not stream.source.exists()
