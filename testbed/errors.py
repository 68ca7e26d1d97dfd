"""The errors that users meet, and help with wording them."""

import os
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import FrameSummary, format_exception_only, format_list, walk_tb

Place = tuple[str | int, ...]

_CORE = f"{Path(__file__).parent}{os.sep}"
LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


class InputError(ValueError):
    """Something that the user supplied is wrong. `place` is the scenario key at fault, if any."""

    def __init__(self, cause: str, place: Place = ()) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place

    def __str__(self) -> str:
        key = ".".join(map(str, self.place))
        return f"{key}: {self.cause}" if key else self.cause


class NeedsARun(InputError):
    """A rule was given bare updates, and asked for something that only a run has."""

    def __init__(self, needs: str) -> None:
        super().__init__(f"this rule needs {needs}, so it works only in a run.")


class EngineError(RuntimeError):
    """The simulation or the disk gave out. What has been saved is sound."""


class WorkerLost(EngineError):
    """A process of the simulation died or froze. A new simulation can go on in its place."""


class MalformedPayload(ValueError):
    """A client's payload breaks the wire format or a codec's budget."""


@contextmanager
def at(*place: str | int) -> Iterator[None]:
    """Say under which scenario key the enclosed input errors belong."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, (*place, *error.place)) from None


def explained(error: BaseException) -> str:
    """The error under the lines of plugin code that led to it, if it has any of those."""
    frames = [  # code that is pickled for a worker loses its file's name, but its module keeps it
        FrameSummary(f.f_globals.get("__file__", f.f_code.co_filename), line, f.f_code.co_name)
        for f, line in walk_tb(error.__traceback__)
    ]
    outside = [frame for frame in frames if not frame.filename.startswith(_CORE)]
    own = [frame for frame in outside if not frame.filename.startswith(LIBRARIES)]
    return "".join([*format_list(own or outside), *format_exception_only(error)]).rstrip()


def listing(names: Iterable[object], most: int = 20) -> str:
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Word the error for a name that is not among the known ones."""
    spellings = {option.casefold(): option for option in known}
    if close := get_close_matches(str(name).casefold(), spellings, n=1):
        return f"unknown {what} {name!r}. Did you mean {spellings[close[0]]!r}?"
    choices = f"Choose from: {listing(spellings.values())}." if spellings else "There are none."
    return f"unknown {what} {name!r}. {choices}"
