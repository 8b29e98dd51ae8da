import pytest

from nasa.core.errors import PromptError
from nasa.core.template import BUILTIN_TEMPLATES, Template, find_template


def test_the_spans_are_the_slots_even_where_the_instruction_repeats_a_label_word():
    text, yes, no = Template(instruction=" No doubt {x}: {no} or {yes}. ", yes=" Safe ").render()
    assert (text, yes, no) == ("No doubt {x}: No or Safe.", range(20, 24), range(14, 16))


def test_a_label_word_is_not_filled_in_again():
    assert Template(instruction="{yes}/{no}", yes="{no}").render()[0] == "{no}/No"


def test_swapping_changes_only_the_order():
    swapped = BUILTIN_TEMPLATES["true-false"].swapped()
    assert swapped.render()[0].endswith("with False or True.")
    assert swapped.yes == "True"
    assert swapped.swapped() == BUILTIN_TEMPLATES["true-false"]


def test_a_template_is_found_by_name_or_in_a_file(tmp_path):
    (tmp_path / "t.json").write_text('{"yes": "True", "no": "False"}', encoding="utf-8-sig")
    assert find_template(tmp_path / "t.json") == find_template("true-false") == Template(yes="True", no="False")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"instruction": "Say {yes}."}', "once each"),
        ('{"instruction": "{yes} {no} {no}"}', "once each"),
        ('{"yes": " no"}', "must differ"),
        ('{"yes": " "}', "blank"),
        ('{"opener": "A:"}', "opener"),
        ("yes: Yes", "Invalid JSON"),
    ],
)
def test_a_bad_template_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.json").write_text(content)
    with pytest.raises(PromptError, match=f"t.json is not valid: .*{cause}"):
        find_template(tmp_path / "t.json")


@pytest.mark.parametrize("name", ["yesno", "", "a\0b"])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(PromptError, match="yes-no, no-yes, true-false"):
        find_template(name)
