"""How a figure's data is written: a row for each series, with its values in lists."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.report.findings import Findings

Row = dict[str, Any]


def defenses_of(found: Findings) -> list[str]:
    """In the scenario's order, which is the same for every setting."""
    scenario = found.tables.manifest["scenario"]
    return [*scenario["defenses"], *scenario["references"]]


class Places:
    """Says for which choices a row of one setting is shown."""

    def __init__(self, setting: int, found: Findings) -> None:
        self.setting = setting
        self.attacks = {label: at for at, label in enumerate(found.attacks)}
        self.defenses = {label: at for at, label in enumerate(defenses_of(found))}
        self.seeds = {s: at for at, s in enumerate(found.tables.manifest["scenario"]["seeds"])}

    def when(
        self, attack: str | None = None, defense: str | None = None, seed: int | None = None
    ) -> dict[str, list[int]]:
        places = {
            "setting": self.setting,
            "attack": None if attack is None else self.attacks[attack],
            "defense": None if defense is None else self.defenses[defense],
            "seed": None if seed is None else self.seeds[seed],
        }
        return {name: [place] for name, place in places.items() if place is not None}

    def beside_its_twins(self, attack: str, defense: str) -> Row:
        """For figures that show a cell with its clean and its undefended twins."""
        attacked, defended = attack != NO_ATTACK, defense != UNDEFENDED
        return {
            "when": self.when(attack if attacked else None, defense if defended else None),
            "condition": ["Clean", "Attacked", "Defended", "Both"][attacked + 2 * defended],
        }


def rounded(values: ArrayLike, digits: int = 3) -> Any:
    """As JSON has them: short, and null for what is not a number."""
    numbers = np.asarray(values, float).round(digits)
    return np.where(np.isfinite(numbers), numbers.astype(object), np.array(None)).tolist()
