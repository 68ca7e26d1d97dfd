"""Take trials through their rounds, a few cohorts at a time, whatever the engine."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from math import ceil

from testbed.engines import Engine
from testbed.engines.local import LocalEngine
from testbed.federation import faults
from testbed.federation.outcome import Outcome
from testbed.federation.rounds import Cohort
from testbed.federation.trainer import single_threaded
from testbed.journal import Journal
from testbed.scenario.memory import footprint
from testbed.scenario.runs import Trial

Progress = Callable[[int], None]
"""Told how many more rounds of single trials are done."""

_COHORT_TRIALS = 18
_COHORT_BYTES = 500e6
_TOTAL_BYTES = 1500e6  # unless one trial alone needs more


@single_threaded()
def drive(
    trials: list[Trial], engine: Engine, journal: Journal, progress: Progress, deadline: float
) -> None:
    """Afterwards the journal has the outcome of each trial."""
    cohorts = _cohorts(trials, journal, fewest=min(2, engine.lanes))
    waiting = deque((members, sum(map(footprint, members))) for members in cohorts)
    lanes: dict[int, tuple[Cohort, int]] = {}
    engine.start(cohorts, deadline)
    with faults.deadline(deadline):
        while waiting or lanes:
            load, size = sum(size for _, size in lanes.values()), waiting[0][1] if waiting else 0
            if waiting and len(lanes) < engine.lanes and (not lanes or load + size <= _TOTAL_BYTES):
                (members, _), lane = waiting.popleft(), min(set(range(engine.lanes)) - set(lanes))
                cohort = Cohort(members, list(filter(None, map(journal.checkpoint, members))))
                lanes[lane] = cohort, size
                progress(cohort.rounds_done * len(members))
            else:
                lane, replies = engine.receive()
                cohort, _ = lanes[lane]
                advanced = cohort.absorb(replies)
                del replies
                journal.record(cohort)
                progress(advanced)
                if cohort.finished:
                    del lanes[lane]
                    continue
            engine.send(lane, cohort.requests())


def run_here(trial: Trial, deadline: float) -> Outcome:
    drive([trial], LocalEngine(), journal := Journal(), lambda rounds: None, deadline)
    return journal.outcome(trial)


def _cohorts(trials: Sequence[Trial], journal: Journal, fewest: int) -> list[list[Trial]]:
    """Group the trials that share a world and a round, a few to a group.

    Those with a set-up exchange go together, where a client can do its costly part once. With
    `fewest` two, workers train one half of a small study while the server steps the other.
    """
    alike = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: bool(trial.pipeline.exchanges)):
        alike[trial.world, (journal.checkpoint(trial) or {}).get("round")].append(trial)
    cohorts = []
    for group in alike.values():
        deepest = min(_COHORT_TRIALS, ceil(len(trials) / fewest))
        deepest = max(1, min(deepest, int(_COHORT_BYTES // max(map(footprint, group)))))
        depth = ceil(len(group) / ceil(len(group) / deepest))
        cohorts += [group[start : start + depth] for start in range(0, len(group), depth)]
    return cohorts
