"""When two spellings mean the same thing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

MISSING = frozenset(["", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "?"]) | frozenset(
    ["#na", "#n/a n/a", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"]  # pandas reads these as missing
)

_NOT_JUDGED = re.compile(
    r"unknown|none|nolabel|needmanuallabel|(un|not)(labell?ed|classified|judged)|undefined|tbd"
    r"|background|flow(to|from)?background.*"  # the last as Argus labels in CTU-13 spell it
)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]")
_UNDECODED_OR_PUNCTUATION = re.compile(r"\\x[0-9a-f]{2}|[\W_]")


def decoded(text: bytes) -> str:
    """Bytes that are not UTF-8 are spelled out, not replaced, to keep labels distinct."""
    return text.decode("utf-8-sig", errors="backslashreplace")


def tidy(text: str) -> str:
    """Text as a reader would copy it down: in one Unicode form, without stray spaces."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).split())


def folded(text: str) -> str:
    """What a value is compared by. Letter case and a closing full stop do not count."""
    return tidy(text).casefold().removesuffix(".")


@lru_cache(maxsize=2**15)
def squashed(name: str) -> str:
    """What a name is looked up by: its letters and digits alone."""
    return _UNDECODED_OR_PUNCTUATION.sub("", folded(name))


def is_blank_label(label: str) -> bool:
    return folded(label) in MISSING or folded(label) == "-"


def is_label(label: str) -> bool:
    """Return False for an empty label, and for one that says that nobody judged the row."""
    return not is_blank_label(label) and not _NOT_JUDGED.fullmatch(squashed(label))


class NameIndex:
    """Finds entries by exact, case-folded or alphanumeric name, in constant time."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for entry in entries:
            for key in _make_lookup_keys(entry):
                self._entries[key].append(entry)

    def find(self, name: str) -> str | None:
        """Return the only entry that matches `name` in the strictest form that has just one."""
        matches = (self._entries.get(key, []) for key in _make_lookup_keys(name))
        return next((entries[0] for entries in matches if len(entries) == 1), None)


def find(name: str, among: list[str]) -> str | None:
    """The one entry that `name` means, however loosely it is typed."""
    return name if among.count(name) == 1 else NameIndex(among).find(name)


def _make_lookup_keys(name: str) -> Iterable[tuple[int, str]]:
    return enumerate([name, folded(name), squashed(name)])
