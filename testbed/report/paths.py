"""Keep absolute paths, which reveal user and directory names, out of a report that is shared."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from testbed.files import find_strings

_PATH_KEYS = ("scenario", "resolved", "command")
_EMBEDDED_PATH = re.compile(r"""(?<=[\[{,:"' ])/[^\s,\]}"']+""")


def make_path_shortener(manifest: dict[str, Any]) -> Callable[[Any], Any]:
    """Return a function that shortens the manifest's absolute paths in any nested value.

    Each keeps the fewest trailing components that distinguish it from the others.
    """
    texts = {*find_strings([manifest["scenario"], manifest["resolved"]])}
    texts.update(_find_command_paths(manifest["command"] or ""))
    parts = {text: PurePath(text).parts[1:] for text in texts if text.startswith("/")}
    suffix_counts = Counter(p[-n:] for p in set(parts.values()) for n in range(1, len(p) + 1))
    shortened = {
        text: "/".join(next((p[-n:] for n in range(1, len(p)) if suffix_counts[p[-n:]] == 1), p))
        for text, p in parts.items()
        if p[1:]
    }
    pattern = re.compile("|".join(map(re.escape, sorted(shortened, key=len, reverse=True))))

    def shorten_paths(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {shorten_paths(key): shorten_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(shorten_paths, value))
        return pattern.sub(lambda m: shortened[m[0]], value) if isinstance(value, str) else value

    return shorten_paths if shortened else lambda value: value


def shorten_manifest_paths(manifest: dict[str, Any]) -> dict[str, Any]:
    shorten = make_path_shortener(manifest)
    return manifest | {key: shorten(manifest[key]) for key in _PATH_KEYS}


def _find_command_paths(command: str) -> Iterator[str]:
    try:
        arguments = shlex.split(command)
    except ValueError:  # the text that a caller of `testbed.run` supplied
        arguments = command.split()
    for argument in arguments:
        yield from (argument, *argument.split("=")[1:], *_EMBEDDED_PATH.findall(argument))
