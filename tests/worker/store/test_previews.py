from contextlib import closing

import pytest

from nasa.core.options import Reading
from worker.errors import TooLargeError
from worker.settings import Settings
from worker.store import Store


@pytest.fixture
def look(tmp_path):
    def first_look(content, **options):
        (tmp_path / "f").write_text(content)
        return store.datasets.preview(tmp_path / "f", "f", Reading(**options))

    with closing(Store(Settings(home=tmp_path / "home", max_rows=7))) as store:
        yield first_look


def test_a_file_is_shown_as_far_as_it_is_settled(look):
    content = "Post,label,note\na,safe,\nb,unsafe,\nc,safe,\n"
    unmapped = look(content)
    assert (unmapped.names, unmapped.items) == (("Post", "label", "note"), ())
    assert "--columns question=" in unmapped.error

    mapped = look(content, columns="question=Post")
    assert (mapped.columns, mapped.labels) == ({"question": "Post", "label": "label"}, {"safe": None, "unsafe": None})
    assert [(item.texts["question"], item.label) for item in mapped.items] == [("a", None), ("b", None), ("c", None)]
    assert "--labels safe=yes,unsafe=no" in mapped.error

    settled = look(content + "d,safe,\ne,unsafe,\nf,safe,\n", columns="question=Post", labels="unsafe=yes,safe=no")
    assert (settled.error, settled.labels) == (None, {"safe": "no", "unsafe": "yes"})
    assert [item.label for item in settled.items] == [False, True, False, False, True, False]


def test_json_rows_with_no_question_still_show_their_names(look):
    shown = look('{"ask": "a", "label": 1}\n{"ask": "b", "label": 0}')
    assert (shown.names, shown.columns, shown.items) == (("ask", "label"), {"label": "label"}, ())


def test_a_file_over_a_limit_is_refused(look):
    with pytest.raises(TooLargeError, match="NASA_MAX_ROWS"):
        look("question" + "\na" * 8)
