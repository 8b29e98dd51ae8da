"""Users' text, made safe to show."""


def printable(text: object) -> str:
    """Spell out each character that would steer a terminal or break XML. Line feeds stay."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))
