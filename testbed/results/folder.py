"""An output folder, which one invocation holds at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from testbed.errors import EngineError, InputError
from testbed.files import UNFINISHED, WORK, remove
from testbed.results.store import manifest_in, manifest_of


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Gives the subfolder for work in progress. The lock ends with the process, however it ends."""
    work = folder / WORK
    with ExitStack() as held:
        _refuse_if_foreign(folder)
        try:
            work.mkdir(mode=0o700, parents=True, exist_ok=True)
            held.enter_context(FileLock(work / "lock", timeout=0))
            _clear_drafts(folder)
        except Timeout:
            raise InputError(
                f"another testbed command is using {folder}. Wait, or choose another folder."
            ) from None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot write results to {folder}: {error}.") from None
        try:
            yield work
        except OSError as error:
            raise EngineError(
                f"{error.filename or folder}: {error.strerror or error}. What was saved is intact. "
                "Mend that, and run the same command to go on."
            ) from None


def _refuse_if_foreign(folder: Path) -> None:
    visible = sorted(folder.glob("[!.]*"))
    if manifest_in(folder):
        manifest_of(folder)  # which refuses a later format
    elif visible and not (folder / WORK).is_dir():
        raise InputError(
            f"{visible[0]} exists, and the testbed did not write it. "
            "Choose a new or empty output folder."
        )


def _clear_drafts(folder: Path) -> None:
    """Those of an invocation that was killed."""
    for draft in [*folder.glob(f".*{UNFINISHED}"), *(folder / WORK).glob(f".*{UNFINISHED}")]:
        remove(draft)
