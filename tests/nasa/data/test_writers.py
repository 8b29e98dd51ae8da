import pytest

from nasa.data.dataset import load_dataset
from nasa.data.streams import RowStream
from nasa.data.writers import write_table
from tests.nasa.data.test_readers import FORMS, ROWS, texts


@pytest.mark.parametrize(
    ("form", "format_", "delimiter"),
    [
        ("semicolon", "csv", ";"),
        ("sep", "csv", ";"),
        ("semicolon", "tsv", "\t"),
        *((form, "csv", ",") for form in ("comma", "tab", "jsonl", "xlsx")),
    ],
)
def test_a_csv_keeps_the_semicolons_of_its_input_and_is_read_back(tmp_path, form, format_, delimiter):
    (source := tmp_path / "in").write_bytes(FORMS[form]([ROWS[0], ROWS[2]]))
    stream = RowStream("in", source)
    list(stream.items())
    with (out := tmp_path / "out").open("wb") as file:
        write_table(file, format_, list(ROWS[0]), lambda: (row for _, row in stream.rows()), stream.style)
    assert out.read_text("utf-8-sig").splitlines()[0] == delimiter.join(ROWS[0])
    assert texts(load_dataset(out)) == texts(load_dataset(source))
