"""Users' text, made safe to show."""

import re

_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Spell out each character that would steer a terminal, reorder a line or break XML. Line feeds stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


PRINTABLE = r"^[^\x00-\x1f]+$"
"""A pattern for names: no control characters."""
