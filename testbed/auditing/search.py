"""Successive halving over attacks, for all defenses at once, so that their runs stack.

Every default gets one seed. Two generations of variations on the most harmful follow, on the same
seed. The leaders by each measure then get a second seed, and half of those a third.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest
from numbers import Integral

import numpy as np

from testbed.auditing.bench import Bench, Cell
from testbed.auditing.harm import BREAKS_AT, Harm, Reading, harm
from testbed.auditing.space import Candidate, Space
from testbed.errors import InputError
from testbed.randomness import generator
from testbed.scenario.limits import RUNS

SEEDS = 3
_LEAST_SPARE = 24  # runs beyond the defaults': enough to take each measure's leaders to the end
_GENERATIONS = 2
_FOLLOW_LEADER = 0.4  # the chance that a variation starts from the best, then from the next...
_TRIES = 20  # for each variation wanted


class Search:
    def __init__(
        self, bench: Bench, space: Space, defenses: list[str], seeds: Sequence[int], budget: int
    ) -> None:
        """`budget` is the most attacked runs for each defense."""
        self.budget = budget
        self._bench, self._space, self._defenses, self._seeds = bench, space, defenses, seeds
        self.readings = {
            defense: defaultdict[Candidate, list[Reading]](list) for defense in defenses
        }
        self.defaults = []
        for candidate in space.defaults:
            if objection := bench.objection(Cell(defenses[0], candidate, (seeds[0],))):
                space.left_out[candidate.written] = objection
            else:
                self.defaults.append(candidate)
        least = len(self.defaults) + _LEAST_SPARE
        self._tried = {defense: set(self.defaults) for defense in defenses}
        if not isinstance(budget, Integral) or not (least <= budget <= RUNS):
            raise InputError(
                f"the budget must be {least} to {RUNS:,} runs a defense: "
                f"there are {len(self.defaults)} attacks to start from."
            )

    def run(self) -> None:
        spare = self.budget - len(self.defaults)
        finalists = max(2 * len(BREAKS_AT), spare // 8)
        variations = (spare - 3 * finalists) // _GENERATIONS
        self._try(dict.fromkeys(self._defenses, self.defaults), 0)
        for generation in range(_GENERATIONS):
            self._try({d: self._new(d, generation, variations) for d in self._defenses}, 0)
        for rung, count in ((1, 2 * finalists), (2, finalists)):
            self._try({d: self._leaders(d, rung)[:count] for d in self._defenses}, rung)

    def ranking(
        self, defense: str, measure: str, seeds: int = SEEDS, defaults: bool = False
    ) -> list[tuple[Candidate, Harm]]:
        """Of those with so many seeds, the most harmful first. Ties go to the first tried."""
        harms = (
            (candidate, harm(readings, measure))
            for candidate, readings in self.readings[defense].items()
            if len(readings) == seeds and (not defaults or candidate in self.defaults)
        )
        return sorted(((c, h) for c, h in harms if h), key=lambda pair: -pair[1].size.mean)

    def _try(self, candidates: dict[str, Iterable[Candidate]], rung: int) -> None:
        cells = [Cell(d, c, (self._seeds[rung],)) for d, each in candidates.items() for c in each]
        for cell, readings in self._bench.read(cells).items():
            self.readings[cell.defense][cell.candidate] += readings

    def _new(self, defense: str, generation: int, wanted: int) -> Iterator[Candidate]:
        """Variations for each measure in turn."""
        rng = generator(self._seeds[0], f"audit {defense}", generation)
        parents = [_best_of_each_kind(self.ranking(defense, measure, 1)) for measure in BREAKS_AT]
        for ranked in islice(cycle(filter(None, parents)), wanted):
            for _ in range(_TRIES):
                varied = self._space.varied(_drawn(ranked, rng), rng)
                if varied not in self._tried[defense]:
                    self._tried[defense].add(varied)
                    if not self._bench.objection(Cell(defense, varied, (self._seeds[0],))):
                        yield varied
                        break

    def _leaders(self, defense: str, seeds: int) -> list[Candidate]:
        """The best default by each measure stays in, for a finding to be compared with."""
        lists = [self.ranking(defense, m, seeds, only) for m in BREAKS_AT for only in (False, True)]
        return list(dict.fromkeys(pair[0] for pair in chain(*zip_longest(*lists)) if pair))


def _best_of_each_kind(ranking: list[tuple[Candidate, Harm]]) -> list[Candidate]:
    """Or one attack's variations would soon crowd out all others."""
    best: dict[str, Candidate] = {}
    for candidate, _ in ranking:
        best.setdefault(candidate.chain[0].name, candidate)
    return list(best.values())


def _drawn(ranked: list[Candidate], rng: np.random.Generator) -> Candidate:
    return ranked[(rng.geometric(_FOLLOW_LEADER) - 1) % len(ranked)]
