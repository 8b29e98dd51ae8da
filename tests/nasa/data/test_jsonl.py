import pytest

from nasa.data.jsonl import read_records
from nasa.errors import DataError


@pytest.fixture
def read(tmp_path):
    def records(content):
        (tmp_path / "file").write_bytes(content)
        return list(read_records(tmp_path / "file", "rows.jsonl"))

    return records


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_gives_the_encoding(read, encoding):
    assert read('\ufeff"é"\r\n\ufeff"😀"'.encode(encoding)) == [(1, "é"), (2, "😀")]


def test_blank_lines_are_skipped_but_counted(read):
    assert read(b"1\n\n  \r\n2\n") == [(1, 1), (4, 2)]


def test_a_line_separator_or_a_tab_inside_text_stays_in_it(read):
    assert read('"a\u2028b\tc"'.encode()) == [(1, "a\u2028b\tc")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"question": }', "not valid JSON.*column 14"),
        (b'    {"question": }', "not valid JSON.*column 18"),
        (b"question,label", "one JSON object on each line"),
        (b'"caf\xe9"', "not UTF-8"),
        (b"[" * 100_000, "not valid JSON"),
    ],
    ids=["syntax", "indented", "CSV", "Latin-1", "deep"],
)
def test_a_bad_line_is_named_by_its_number(read, line, cause):
    with pytest.raises(DataError, match=f"^rows.jsonl, line 3: .*{cause}"):
        read(b"{}\n\n" + line + b"\n{}")


def test_broken_utf_16_is_refused(read):
    with pytest.raises(DataError, match="not valid UTF-16"):
        read("{}\n".encode("utf-16") + b"{")


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(DataError, match="Cannot read the data file rows"):
        list(read_records(tmp_path, "rows"))
