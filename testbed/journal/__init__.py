"""What has been trained so far, so that a study can go on where it stopped."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

from testbed.federation.outcome import Outcome
from testbed.federation.rounds import Cohort
from testbed.files import write_atomically
from testbed.journal import trees
from testbed.journal.identity import ONCE, identities
from testbed.scenario.runs import Trial

CHECKPOINT_SECONDS = 20.0


class Journal:
    """Keeps outcomes in memory, for a study with no folder."""

    def __init__(self) -> None:
        self._outcomes: dict[int, Outcome] = {}

    def is_finished(self, trial: Trial) -> bool:
        return trial.id in self._outcomes

    def outcome(self, trial: Trial) -> Outcome:
        return self._outcomes[trial.id]

    def checkpoint(self, trial: Trial) -> dict[str, Any] | None:
        """Where an earlier invocation left the trial."""
        return None

    def record(self, cohort: Cohort) -> None:
        """Called after each round."""
        if cohort.finished:
            self._outcomes |= cohort.outcomes


class StoredJournal(Journal):
    """A file for each trial, named by its identity. Failures stay in memory, to be tried again."""

    def __init__(self, folder: Path, trials: Iterable[Trial]) -> None:
        super().__init__()
        for leftover in folder.glob(f"{ONCE}*"):
            leftover.unlink()
        self._paths = {number: folder / name for number, name in identities(trials).items()}
        self._last_saved: dict[frozenset[int], float] = {}

    def is_finished(self, trial: Trial) -> bool:
        return super().is_finished(trial) or bool(trees.read(self._finished(trial.id)))

    def outcome(self, trial: Trial) -> Outcome:
        if super().is_finished(trial):
            return super().outcome(trial)
        return Outcome.of(trees.decode(self._finished(trial.id).read_bytes()))

    def checkpoint(self, trial: Trial) -> dict[str, Any] | None:
        return trees.read(self._partial(trial.id))

    def record(self, cohort: Cohort) -> None:
        members = frozenset(cohort.outcomes)
        if cohort.finished:
            for number, outcome in cohort.outcomes.items():
                self._finish(number, outcome)
        elif monotonic() - self._last_saved.get(members, cohort.began) >= CHECKPOINT_SECONDS:
            for number, state in cohort.states():
                with suppress(TypeError):  # a memory that holds more than tensors starts again
                    write_atomically(self._partial(number), trees.encode(state))
            self._last_saved[members] = monotonic()

    def _finish(self, number: int, outcome: Outcome) -> None:
        if outcome.error:
            self._outcomes[number] = Outcome(error=outcome.error)
        else:
            write_atomically(self._finished(number), trees.encode(asdict(outcome)))
        self._partial(number).unlink(missing_ok=True)

    def _finished(self, number: int) -> Path:
        return self._paths[number].with_suffix(".safetensors")

    def _partial(self, number: int) -> Path:
        return self._paths[number].with_suffix(".partial.safetensors")
