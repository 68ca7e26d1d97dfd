"""Which defense has the best worst case, and which cannot be told from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from testbed.controls import NO_ATTACK
from testbed.results.statistics import NEGLIGIBLE
from testbed.results.tables import Tables

RISK = 0.05  # of naming a winner that is no better than the rest
USEFUL = 0.5  # of the best clean macro-F1


@dataclass(frozen=True)
class Standing:
    defense: str
    worst_attack: str
    contender: bool
    """Whether it may be the best. The first always may."""
    useful: bool
    """Whether it detects well enough with no attack to be ranked. If not, it goes last."""
    sort_key: tuple[float, ...]
    """Its negated mean scores, from the worst up. The ranking and the Pareto front both use it."""


@dataclass(frozen=True)
class Ranking:
    standings: list[Standing]
    """The best first."""
    attacks: list[str]
    left_out: list[str]
    """Attacks and defenses with runs that failed or were inapplicable, in words."""
    idle_attacks: list[str]
    """Those left out because no attacker took part in any run."""


def rank(setting: Tables, settings: int) -> Ranking:
    """`settings` is how many such rankings the study makes. They share the risk."""
    scenario, runs = setting.manifest["scenario"], setting.runs
    defenses, attacks = pd.Index(scenario["defenses"]), pd.Index(scenario["attacks"])
    grid = pd.MultiIndex.from_product([defenses, attacks, scenario["seeds"]])
    listed = runs.set_index(["defense", "attack", "seed"])["score"].reindex(grid)
    scores = listed.to_numpy(float).reshape(len(defenses), len(attacks), -1)
    finished = ~np.isnan(scores).any(axis=2)
    # A broken attack leaves out only itself. Otherwise a defense would gain by failing under one.
    working = finished.any(axis=0) | (attacks == NO_ATTACK)
    left_out = [f"the attack {attack}" for attack in attacks[~working]]
    attacked_rounds = runs.groupby("attack")["attacked_rounds"].sum().reindex(attacks).to_numpy()
    is_idle = working & (attacked_rounds == 0) & (attacks != NO_ATTACK)
    idle_attacks, working = list(attacks[is_idle]), working & ~is_idle
    complete = finished[:, working].all(axis=1)
    left_out += list(defenses[~complete])
    scores, defenses, attacks = scores[complete][:, working], defenses[complete], attacks[working]
    if not len(scores):
        return Ranking([], list(attacks), left_out, idle_attacks)
    means = scores.mean(axis=2)
    # A detector that never worked has nothing to lose, and must not win by that.
    useful = means[:, 0] >= USEFUL * means[:, 0].max()
    may_be_best = useful.copy()
    if means[useful].min(axis=1).max() > NEGLIGIBLE:  # or there is no lead worth the name
        may_be_best[useful] = contenders(scores[useful], RISK / settings)
    keys = -np.sort(means.clip(min=NEGLIGIBLE), axis=1)  # ties go by the next worst, then by bytes
    uploads = runs[runs["attack"] == NO_ATTACK].groupby("defense")["bytes_up"].mean()[defenses]
    standings = [
        Standing(
            defenses[at],
            attacks[means[at].argmin()],
            bool(may_be_best[at]),
            bool(useful[at]),
            tuple(keys[at].tolist()),
        )
        for at in np.lexsort([uploads.to_numpy(float), *keys.T[::-1], ~useful])
    ]
    return Ranking(standings, list(attacks), left_out, idle_attacks)


def contenders(scores: NDArray[np.float64], risk: float) -> NDArray[np.bool_]:
    """For scores by (defense, attack, seed), the defenses that the leader does not surely beat.

    Its worst case beats a rival's if all of its scores beat some one of the rival's. Each of those
    is a one-sided paired t-test. As in Hsu's comparisons with the best, half the risk is divided
    among all that could rule out a given defense: each other defense, at each of its attacks.
    """
    defenses, attacks, seeds = scores.shape
    if seeds < 2 or defenses < 2:
        return np.ones(defenses, bool)
    leader = scores[scores.mean(axis=2).min(axis=1).argmax()]
    leads = leader[None, None] - scores[:, :, None]  # rival, its attack, the leader's attack, seed
    with np.errstate(divide="ignore", invalid="ignore"):
        t = leads.mean(axis=3) / leads.std(axis=3, ddof=1) * seeds**0.5
    sure = stdtr(seeds - 1, -t) < risk / 2 / ((defenses - 1) * attacks)
    return np.asarray(~sure.all(axis=2).any(axis=1))
