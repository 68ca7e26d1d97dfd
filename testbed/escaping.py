"""Spell out control and bidirectional characters, which could disguise the text around them."""

import re

_CONTROL = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]"
_ESCAPE_CODE = "u(00[01789][0-9a-f]|005c|061c|20[026][0-9a-f])"


def visible(words: object) -> str:
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], str(words))


def escape_json(text: str) -> str:
    """Write each such character of a JSON document as an escape, which parses to the same."""
    return re.sub(_CONTROL, _format_escape, text)


def escape_cell(text: str) -> str:
    """The inverse of `unescape_cell`: a backslash that would start an escape is escaped too."""
    return re.sub(rf"{_CONTROL}|\\(?={_ESCAPE_CODE})", _format_escape, text)


def unescape_cell(text: str) -> str:
    return re.sub(rf"\\{_ESCAPE_CODE}", lambda match: chr(int(match[1], 16)), text)


def _format_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"
