"""Writes text as C."""


def literal(text: str) -> str:
    """Return a string literal. Three octal digits end an escape, and `?` could start a trigraph."""
    data = text.encode(errors="replace")
    return '"{}"'.format(
        "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data)
    )
