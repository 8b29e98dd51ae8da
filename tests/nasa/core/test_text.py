from nasa.core.text import printable


def test_ordinary_text_in_any_script_stays_and_controls_are_spelled_out():
    assert printable(ordinary := "a\u00a0b\u200cc\u3000d\n😀") == ordinary
    assert printable("\x1b[0m\u202e\ud800") == "\\x1b[0m\\u202e\\ud800"
