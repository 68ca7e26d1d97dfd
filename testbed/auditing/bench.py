"""Train chosen attacks against chosen defenses, in one batch, and read off the harm."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from testbed.auditing.harm import Reading
from testbed.auditing.space import Candidate
from testbed.controls import NO_ATTACK
from testbed.errors import InputError
from testbed.federation.trainer import single_threaded
from testbed.journal import Journal
from testbed.scenario.outline import Adversary
from testbed.scenario.plan import Planner
from testbed.scenario.runs import Run, Trial
from testbed.scenario.schema import Scenario

Train = Callable[[list[Trial]], Journal]


class Cell(NamedTuple):
    defense: str
    candidate: Candidate
    seeds: tuple[int, ...]
    attackers: int | None = None
    """If not as many as the scenario has. The defense still assumes that many."""


class Bench:
    def __init__(self, scenario: Scenario, planner: Planner, train: Train) -> None:
        self.scenario, self._planner, self._train = scenario, planner, train
        self.failures: dict[Cell, str] = {}

    def objection(self, cell: Cell) -> str | None:
        """Why the cell cannot be run, if it cannot."""
        try:
            self._runs(cell)
        except InputError as error:
            return error.cause
        return None

    def read(self, cells: Iterable[Cell]) -> dict[Cell, list[Reading]]:
        """One reading for each seed. A cell with a run that failed is in `failures` instead."""
        runs = {cell: self._runs(cell) for cell in cells}
        trials = (run.trial for pairs in runs.values() for pair in pairs for run in pair)
        journal, readings = self._train(list(dict.fromkeys(trials))), {}
        with single_threaded():
            for cell, pairs in runs.items():
                done = [(r, journal.outcome(r.trial), journal.outcome(t.trial)) for t, r in pairs]
                if errors := [each.error for _, *both in done for each in both if each.error]:
                    self.failures[cell] = errors[0]
                elif any(
                    twin.diverged_in_last(run.trial.world.training.scored_rounds)
                    for run, _, twin in done
                ):
                    self.failures[cell] = "it diverges with no attack, so no harm can be measured."
                else:
                    readings[cell] = [Reading.of(*parts) for parts in done]
        return readings

    def scenario_of(self, cell: Cell) -> Scenario:
        scenario, adversary = self.scenario, self.scenario.adversary
        if cell.attackers is not None:
            adversary = _resized(adversary, cell.attackers)
        return scenario.replace(
            attacks={NO_ATTACK: [], "found": list(cell.candidate.chain)},
            defenses={cell.defense: scenario.defenses[cell.defense]},
            adversary=adversary,
            seeds=list(cell.seeds),
        )

    def _runs(self, cell: Cell) -> Sequence[tuple[Run, Run]]:
        """For each seed, the clean twin and the attacked run."""
        runs = list(self._planner.runs({}, self.scenario_of(cell)))
        return list(zip(runs[: len(cell.seeds)], runs[len(cell.seeds) :], strict=True))


def _resized(adversary: Adversary, clients: int) -> Adversary:
    select = "typical" if isinstance(adversary.select, list) else adversary.select
    return adversary.replace(clients=clients, select=select, assumed=adversary.expected)
