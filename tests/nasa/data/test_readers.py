import csv
import gzip
import io
import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from datetime import date

import openpyxl
import pyarrow
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import ipc, parquet

from nasa import DataError, OptionError
from nasa.core.options import DataOptions, Reading
from nasa.data.dataset import RowSource, dataset_for, load_dataset

ROWS = [
    {"question": 'Is "café", €5; fair?', "context": "One.\nTwo,\ttwo.", "candidate": "007", "label": "yes"},
    {"question": "NA", "context": "None", "candidate": "=1+1", "label": "no"},
    {"question": "Is it?", "context": "", "candidate": "", "label": "no"},
]


def texts(dataset):
    return [(item.question, item.context, item.candidate, item.label) for item in dataset.items]


def expected_texts(rows):
    return [(r["question"], r["context"] or None, r["candidate"] or None, r["label"] == "yes") for r in rows]


def grid(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def delimited(cells, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(cells)
    return text.getvalue()


def workbook(*sheets, change=None):
    book = openpyxl.Workbook()
    for number, cells in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}")
        for row in cells:
            sheet.append(row)
    if change:
        change(book["s0"])
    book.save(file := io.BytesIO())
    return file.getvalue()


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return file.getvalue()


def parquet_bytes(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def arrow_bytes(rows, new=ipc.new_stream, metadata=None, **options):
    table = rows if isinstance(rows, pyarrow.Table) else pyarrow.Table.from_pylist(rows, metadata=metadata)
    with new(file := io.BytesIO(), table.schema, options=ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=1000)
    return file.getvalue()


TEXT_FORMS = {
    "jsonl": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
    "array": lambda rows: json.dumps(rows, ensure_ascii=False),
    "array by lines": lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
    "jq": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "wrapped": lambda rows: json.dumps({"version": 1, "data": rows}, indent=1),
    "columns": lambda rows: json.dumps({key: dict(enumerate(row[key] for row in rows)) for key in rows[0]}),
    "lists": lambda rows: json.dumps({key: [row[key] for row in rows] for key in rows[0]}),
    "split": lambda rows: json.dumps({"columns": grid(rows)[0], "data": grid(rows)[1:]}),
    "comma": lambda rows: delimited(grid(rows)),
    "semicolon": lambda rows: delimited(grid(rows), ";"),
    "tab": lambda rows: delimited(grid(rows), "\t"),
    "sep": lambda rows: "sep=;\n" + delimited(grid(rows), ";"),
    "titles": lambda rows: 'Question\n"Checks, 2026; all\n\n' + delimited(grid(rows)),
    "gaps": lambda rows: delimited(
        [cells for row in grid(rows) for cells in ([""] * 7, ["", row[0], "", *row[1:], ""])]
    ),
    "headers": lambda rows: delimited([[f" {name.upper()} " for name in rows[0]], *grid(rows)[1:]]),
}
FORMS = {name: lambda rows, form=form: form(rows).encode() for name, form in TEXT_FORMS.items()} | {
    "xlsx": lambda rows: workbook([["Notes"]], [["A title"], [], *([None, *row] for row in grid(rows))]),
    "parquet": parquet_bytes,
    "arrow": lambda rows: arrow_bytes(rows, ipc.new_file, compression="lz4"),
    "arrow stream": arrow_bytes,
    "yaml": lambda rows: yaml.safe_dump(rows, sort_keys=False).encode(),
    "yaml under a key": lambda rows: b"# Checks\n" + yaml.safe_dump({"a": 1, "b": ["c"], "rows": rows}).encode(),
    "gzip": lambda rows: gzip.compress(delimited(grid(rows)).encode("utf-16")),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "misleading.txt"

    def dataset(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        limits = {name: options.pop(name) for name in ("max_bytes", "max_rows") if name in options}
        return RowSource("f", path, Reading(**options)).read(**limits)

    return dataset


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_items(read, form):
    assert texts(read(FORMS[form](ROWS))) == expected_texts(ROWS)


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_every_encoding_and_line_ending_gives_the_same_items(read, form):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
        for ending in ("\n", "\r\n", "\r"):
            assert texts(read(TEXT_FORMS[form](ROWS).replace("\n", ending).encode(encoding))) == expected_texts(ROWS)


_TEXT = st.text(" ab,;\t|\"'\\\n{[é😀\u2028=0.", max_size=12).map(str.strip)
_ROW = {"question": _TEXT.filter(bool), "context": _TEXT, "candidate": _TEXT, "label": st.sampled_from(["yes", "no"])}


@settings(max_examples=250)
@given(st.lists(st.fixed_dictionaries(_ROW), min_size=1, max_size=4), st.sampled_from(sorted(FORMS)))
def test_any_text_comes_back_as_it_was_written(read, rows, form):
    rows = [{key: row[key] for key in _ROW} for row in rows]
    assert texts(read(FORMS[form](rows))) == expected_texts(rows)


REFUSED = "refused"
PLAIN_ROWS = [{"question": f"Is it {n}?", "context": "A, b", "candidate": "c", "label": "yes"} for n in range(3)]
JSON_DOCUMENTS = ["array", "array by lines", "wrapped", "columns", "lists", "split"]
CHECKSUMMED = ["gzip", "xlsx"]
TABLES = ["comma", "semicolon", "tab", "sep", "titles", "gaps", "headers"]


def outcome(read, content):
    """Return the rows that are read, or REFUSED for an error that names the file."""
    try:
        return texts(read(content))
    except DataError as error:
        return REFUSED if re.search(r"\bf\b", str(error)) else error


@pytest.mark.parametrize("form", [*JSON_DOCUMENTS, *CHECKSUMMED, "parquet", "arrow"])
def test_a_document_that_is_cut_short_is_refused_by_name(read, form):
    content = FORMS[form](ROWS)
    for end in range(len(content) - 1, -1, -1 - len(content) // 400):
        assert outcome(read, content[:end]) == REFUSED, end


@pytest.mark.parametrize("form", ["jsonl", "jq"])
def test_json_objects_that_are_cut_short_are_read_only_if_the_last_is_whole(read, form):
    content = FORMS[form](ROWS)
    for end in range(len(content)):
        kept = content[:end].rstrip()
        assert outcome(read, content[:end]) == (
            expected_texts(ROWS[: kept.count(b"}")]) if kept[-1:] == b"}" else REFUSED
        ), end


@pytest.mark.parametrize(
    ("last_line", "expected"),
    [
        ("", []),
        ("Is i", [("Is i", None, None, None)]),
        ('Is it?,"A, ', REFUSED),
        ('Is it?,"A, b",c', [("Is it?", "A, b", "c", None)]),
        ('Is it?,"A, b",c,ye', REFUSED),
    ],
)
def test_a_table_that_is_cut_short_keeps_what_is_left_unless_a_quote_or_label_is_cut(read, last_line, expected):
    result = outcome(read, TEXT_FORMS["comma"](ROWS) + last_line)
    assert result == (REFUSED if expected == REFUSED else expected_texts(ROWS) + expected)


@settings(max_examples=250)
@given(
    st.sampled_from([form for form in sorted(FORMS) if not form.startswith(("yaml", "arrow"))]),
    st.floats(0, 1),
    st.binary(max_size=3),
)
def test_a_damaged_file_is_refused_by_name_or_its_undamaged_part_is_read_rightly(read, form, position, junk):
    content, rows = FORMS[form](PLAIN_ROWS), expected_texts(PLAIN_ROWS)
    by_row = form in [*TABLES, "jsonl", "jq"]
    start = content.index(b"Is it 2") if by_row else 0
    at = start + int(position * (len(content) - start))
    result = outcome(read, content[:at] + junk + content[at + 1 :])
    if result == REFUSED:
        return
    if by_row:
        assert result[:2] == rows[:2]
    elif form in CHECKSUMMED:
        assert result == rows
    else:
        # One damaged byte changes a value, a column's name or, in Parquet, a count of rows.
        changed = [(r, c) for r, row in enumerate(result) for c in range(4) if row[c] != rows[r][c]]
        assert len({r for r, _ in changed}) <= 1 or len({c for _, c in changed}) == 1
        assert len(result) == len(rows) or form == "parquet"


@pytest.mark.parametrize(
    ("question", "encoding"),
    [
        *[(text, "cp1252") for text in ("Is the café open?", "Is Tromsø in Norway?", "Is it naïve?", "Is it £5?")],
        ("Czy Łódź leży w Polsce?", "cp1250"),
        ("Это вопрос", "cp1251"),
        ("東京は日本の首都ですか", "cp932"),
        ("Is the café open?", "utf-16-le"),
    ],
)
def test_an_unmarked_encoding_is_detected_and_named_in_a_note(read, question, encoding):
    dataset = read(f"question,label\n{question},yes\n".encode(encoding))
    assert dataset.items[0].question == question
    assert dataset.warnings == (f"f is not UTF-8, and is read as {encoding}. --encoding changes that.",)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("question", ["plain", "café", "\x1b[1mcafé\x1b[0m"])
def test_utf8_and_marked_encodings_are_read_without_a_note(read, question, encoding):
    dataset = read(f"question\n{question}".encode(encoding))
    assert (dataset.items[0].question, dataset.warnings) == (question, ())


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_that_comes_late_is_read(read, encoding):
    assert read(f"question\n{'Is it wet? ' * 100_000}\nA café?".encode(encoding)).items[1].question == "A café?"


def test_utf8_is_read_wherever_the_sample_for_detection_ends(read, monkeypatch):
    for size in range(12, 24):
        monkeypatch.setattr("nasa.data.readers._DETECTED_BYTES", size)
        assert read("question\nIs a 東京 café?").items[0].question == "Is a 東京 café?", size


@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize(
    "question", ["Ist die Größe richtig?", "Is it the dog\u2019s?", "Это вопрос", "東京は首都ですか"]
)
def test_utf8_with_one_damaged_byte_is_refused_with_the_text_before_it(read, question, rows):
    with pytest.raises(DataError, match=r'(?s)not valid UTF-8 text after ".*Is it".*--encoding'):
        read(("question\n" + f"{question}\n" * rows).encode() + b"Is it\xff so?\n")


def test_the_encoding_option_overrides_detection(read, tmp_path):
    (path := tmp_path / "a.csv").write_bytes("question\nIs it 5 €?".encode("iso-8859-15"))
    dataset = dataset_for([path], DataOptions(encoding="iso-8859-15"))
    assert (dataset.items[0].question, dataset.warnings) == ("Is it 5 €?", ())
    assert read('"question"\na'.encode("utf-8-sig"), encoding="UTF8").rows == 1


@pytest.mark.parametrize(
    ("encoding", "error", "message"),
    [
        ("utf-8", DataError, "(?s)f is not valid UTF-8 text after .*Noël.*--encoding"),
        ("utf-16", DataError, "f is not valid UTF-16 text"),
        ("klingon", OptionError, "Unknown encoding 'klingon'"),
        ("base64", OptionError, "Unknown encoding 'base64'"),
    ],
)
def test_a_wrong_or_unknown_encoding_is_refused(read, encoding, error, message):
    with pytest.raises(error, match=message):
        read("question\nété à Noël\n".encode() + b"\xff", encoding=encoding)


def test_long_cells_are_read_by_several_threads_and_the_csv_limit_never_changes(tmp_path):
    (path := tmp_path / "long.csv").write_text("question\n" + f"{'x' * 200_000}\n" * 5)
    code = f"""
import csv, pathlib, concurrent.futures
limits = {{csv.field_size_limit()}}
from nasa.data.dataset import load_dataset
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    for dataset in pool.map(load_dataset, [pathlib.Path({str(path)!r})] * 12):
        assert [len(item.question) for item in dataset.items] == [200_000] * 5
        limits.add(csv.field_size_limit())
print(limits)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "{131072}"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('question\tlabel\n"Hamlet" is a play\tY\n"Open\tN\n', ['"Hamlet" is a play', '"Open']),
        ("question\nWell, is it?\nOr; not?", ["Well, is it?", "Or; not?"]),
        ('question, label\n"A, b", 1.0\nIs 5" long?, FALSE', ["A, b", 'Is 5" long?']),
        ("question,label\na,1\n\ufeffquestion,label\nb,0\n", ["a", "b"]),
        ('{"question": 1.50}\n\n\ufeff{"question": "a\tb"}', ["1.50", "a\tb"]),
        ("Questions\nquestion,verdict\na,yes", ["a"]),
        ("Exported,2026\nquestion,notes\na,b", ["a"]),
        ("text,kind\na,question\nb,other", ["a", "b"]),
        ('{"prompt": "Answer.", "questions": [{"question": "a"}, {"question": "b"}]}', ["a", "b"]),
        ('{"question": "a", "steps": [{"question": "b"}]}', ["a"]),
        ("[Draft] checks\nquestion,label\na,1", ["a"]),
        (f"question,label\n{'x' * 200_000},1", ["x" * 200_000]),
    ],
    ids=[
        "raw quotes",
        "one column",
        "typed",
        "joined",
        "numbers",
        "title",
        "wide title",
        "cell",
        "wrapper",
        "steps",
        "bracket",
        "long cell",
    ],
)
def test_files_as_people_type_and_join_them(read, content, expected):
    assert [item.question for item in read(content).items] == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Title\nquestion,Label\na,yes\n\nb,maybe", 'f, row 5: "Label" must be yes or no'),
        ("question,label\n,yes", 'f, row 2: "question" is empty'),
        ("label,question\nyes,Well, is it?", "f, row 2: column 3 is past"),
        ('label,question\nyes,"cut\nno,b', "f, row 2: a quote is not closed"),
        ("question,label,label\na,1,0", 'two columns are named "label"'),
        ("q;gold\ntext;1", r'no "question".*found: q, gold.*--columns'),
        ('{"question": "a"}\n\n{"question": }', "f, line 3: not valid JSON.*column 14"),
        ('{"question": }\n{"question": "a"}', "f, line 1: not valid JSON"),
        ('[{"question": "a"},\n{"question"', "f, line 2: not valid JSON"),
        ('# exported\n{"question": "a"}', "looks like JSON, but begins with something else"),
        ('// exported\n[\n {"question": "a"}\n]', "looks like JSON, but begins with something else"),
        ("My rows\n- question: a\n  label: yes", "looks like YAML, but begins with something else"),
        ('```json\n{"question": "a"}\n{"question": }\n```', "f, line 3: not valid JSON"),
        ("[" * 100_000, "limit of 100 levels of nesting"),
        ('{"train": [{"question": "a"}], "test": [{"question": "b"}]}', 'both "train" and "test"'),
        ("question\nété à Noël\n".encode("utf-8-sig") + b"\xff", "(?s)f is not valid UTF-8 text.*--encoding"),
        ("question\n".encode("utf-16") + b"{", "not valid UTF-16"),
        (gzip.compress(b"question\na" * 99)[:-9], "damaged gzip"),
        (parquet_bytes(ROWS)[:-20], "damaged Parquet"),
        (workbook(grid(ROWS))[:-30], "damaged xlsx workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old or encrypted Excel"),
        (b"\0" * 99, "not text"),
        (b"SQLite format 3\0", "is an SQLite database"),
        (b"<?xml version='1.0'?><rows/>", "is XML or HTML"),
        (zipped("header.json", "samples/1_epoch_1.json"), "is an Inspect log. Write it as JSON"),
        (zipped("mimetype", "content.xml"), "is an OpenDocument file"),
        (zipped("rows.csv"), "is a zip archive. Unpack it"),
        ("question,label\n", "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_what_cannot_be_read_is_refused_with_its_place_and_cause(read, content, cause):
    with pytest.raises(DataError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("A title\nquestion\na", "header of f is in row 2"),
        ("question,,label\na,stray,1", "Column 2 of f has no name"),
        ("question\né".encode("cp1252"), "read as cp1252"),
        ('question\tlabel\n"a\tyes\nb"\tno', "joins lines that look like rows"),
        ("question,context,label\na,no\nb,yes", "fewer cells than columns, and the last are taken as empty (rows: 2,"),
        (workbook(grid(ROWS), grid(ROWS)), "the sheet s0 is read, and not s1"),
    ],
    ids=["title", "unnamed", "encoding", "joined lines", "short rows", "sheets"],
)
def test_what_is_assumed_or_skipped_gets_a_note(read, content, note):
    assert note in " ".join((*(dataset := read(content)).notes, *dataset.warnings))


def test_a_workbooks_cells_are_read_as_they_show(read):
    def style(sheet):
        sheet["B2"].number_format, sheet["B3"].number_format = "000", "0%"

    cells = [["question", "candidate", "label"], ["a", 7, True], ["b", 0.25, 0], ["c", date(2026, 1, 2), 1.0]]
    values = [(item.candidate, item.label) for item in read(workbook(cells, change=style)).items]
    assert values == [("007", True), ("25%", False), ("2026-01-02", True)]


def test_a_cell_merged_down_a_column_stands_in_each_of_its_rows(read):
    cells = [["question", "passage"], ["a", "Shared."], ["b"], ["c"], ["d", "Own."]]
    dataset = read(workbook(cells, change=lambda sheet: sheet.merge_cells("B2:B3")))
    assert [item.context for item in dataset.items] == ["Shared.", "Shared.", None, "Own."]


def test_parquet_classes_are_read_by_name_and_other_columns_are_left_alone(read):
    features = {"label": {"_type": "ClassLabel", "names": ["yes", "no"]}}
    columns = {"question": list("abc"), "label": [0, 1, -1], "at": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns"))}
    table = pyarrow.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    parquet.write_table(table, file := io.BytesIO())
    assert [item.label for item in read(file.getvalue()).items] == [True, False, None]


@pytest.mark.parametrize("form", ["comma", "gzip", "xlsx", "parquet"])
def test_a_file_past_the_limit_is_refused_packed_or_not(read, form):
    content = FORMS[form](
        [ROWS[2] | {"question": f"{row if form == 'xlsx' else ''}{'a' * 3000}"} for row in range(100)]
    )
    assert read(content, max_bytes=10**6).rows == 100
    assert form == "comma" or len(content) < 100_000
    with pytest.raises(DataError, match="limit of 100,000 bytes"):
        read(content, max_bytes=100_000)


def test_a_pipe_is_read_and_a_folder_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[FORMS["comma"](ROWS)], daemon=True).start()
    assert texts(load_dataset(pipe)) == expected_texts(ROWS)
    with pytest.raises(DataError, match="Cannot read the data file"):
        load_dataset(tmp_path)


@settings(max_examples=150)
@given(st.sampled_from(["yaml", "yaml under a key", "arrow", "arrow stream"]), st.floats(0, 1), st.binary(max_size=3))
def test_a_damaged_yaml_or_arrow_file_is_read_or_refused_by_name(read, form, position, junk):
    content = FORMS[form](PLAIN_ROWS)
    at = int(position * len(content))
    result = outcome(read, content[:at] + junk + content[at + 1 :])
    assert result == REFUSED or isinstance(result, list)


def test_yaml_scalars_stay_as_typed_and_aliases_are_followed(read):
    content = "---\n- &a {question: NO, context: 007, label: no}\n- <<: *a\n  question: |\n    Why?\n  label: ~\n"
    assert texts(read(content)) == [("NO", "007", None, False), ("Why?", "007", None, None)]


def test_a_saved_dataset_is_read_in_the_order_of_its_files_with_its_class_names(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["entailment", "not_entailment"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (folder := tmp_path / "train").mkdir()
    for label, name in enumerate("ba"):
        (folder / name).write_bytes(arrow_bytes([{"question": name, "label": label}], metadata=metadata))
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "b"}, {"filename": "a"}]}))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    for path in (folder, tmp_path):
        items = RowSource("f", path).read().items
        assert [(item.id, item.question, item.label) for item in items] == [("f:1", "b", True), ("f:2", "a", False)]
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(DataError, match=r"several splits.*train, .*test"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(("before", "after"), [("```csv\n", "```\n"), ("Here:\n```\n", "```\nEnjoy!"), ("", "```")])
def test_a_markdown_fence_is_no_row(read, delimiter, before, after):
    assert texts(read(before + delimited(grid(ROWS), delimiter) + after, max_rows=4)) == expected_texts(ROWS)


@pytest.mark.parametrize("delimiter", ",\t")
def test_stray_quotes_do_not_join_rows_that_each_have_a_label(read, delimiter):
    dataset = read('question,label\n"a,yes\nb,no\n12",yes\nc,no'.replace(",", delimiter))
    assert [(item.question, item.label) for item in dataset.items] == [
        ('"a', True),
        ("b", False),
        ('12"', True),
        ("c", False),
    ]


@pytest.mark.parametrize(
    ("content", "options", "first"),
    [
        ("Is it so?,1\nIs it not?,0", {}, ("Is it so?", None, None, True)),
        ("no\tIt is so, he said.\nyes\tIt is not.", {}, ("It is so, he said.", None, None, False)),
        ("7;It is wet.;Is it wet?;PASS\n8;It is dry.;Is it wet?;FAIL", {}, ("Is it wet?", "It is wet.", None, True)),
        ("Well, is it?\nIs it not?", {}, ("Well, is it?", None, None, None)),
        ("Go on,ham\nBuy it,spam\nSee you,ham", {"labels": "spam=yes,ham=no"}, ("Go on", None, None, False)),
        ("A b,C d,1\nE f,G h,0", {"columns": "question=2,context=1,label=3"}, ("C d", "A b", None, True)),
        (workbook([["Is it so?", True], ["Is it not?", False]]), {}, ("Is it so?", None, None, True)),
    ],
    ids=["question first", "label first", "context", "one column", "other labels", "by number", "xlsx"],
)
def test_a_table_with_no_header_is_read_from_its_first_row(read, content, options, first):
    dataset = read(content, **options)
    assert texts(dataset)[0] == first
    assert "No header was found in f" in dataset.notes[0]


@pytest.mark.parametrize("content", ["A b,C d,1\nE f,G h,0", "Die Frage,Antwort\nIst es so?,1\nOder nicht?,0"])
def test_a_table_whose_columns_are_not_plain_is_not_guessed(read, content):
    with pytest.raises(DataError, match="--columns question=COLUMN"):
        read(content)


@pytest.mark.parametrize("form", ["jsonl", "comma", "xlsx", "parquet", "arrow", "yaml"])
def test_the_only_column_of_yes_and_no_is_the_label_in_any_format(read, form):
    rows = [{"text": f"Post {n}", "is_toxic": n == 1, "score": n} for n in range(3)]
    assert [item.label for item in read(FORMS[form](rows)).items] == [False, True, False]


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump, lambda rows: "\n".join(map(json.dumps, rows))])
@pytest.mark.parametrize(
    ("before", "after"), [("```json\n", "\n```\n"), ("Here:\n~~~\n", "\n~~~\nEnjoy!"), ("```\n", "")]
)
def test_json_and_yaml_are_read_from_a_markdown_fence(tmp_path, dump, before, after):
    (tmp_path / "f").write_text(before + dump(ROWS) + after)
    dataset = load_dataset(tmp_path / "f")
    assert texts(dataset) == expected_texts(ROWS)
    assert any("What follows is skipped" in note for note in dataset.notes) == ("Enjoy" in after)


def test_a_header_of_unknown_names_below_many_empty_rows_is_named(read):
    with pytest.raises(DataError, match="found: Frage, Urteil"):
        read(workbook([*[[]] * 12, ["Frage", "Urteil"], ["Ist es so?", "ja"]]))
