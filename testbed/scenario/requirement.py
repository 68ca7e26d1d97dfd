"""A bound that the results must keep, or the command fails."""

from collections.abc import Collection
from typing import Literal, Self

from pydantic import model_validator

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.errors import InputError, unknown
from testbed.settings import Settings

_OF_ATTACKS = ("degradation", "defense_gain", "attack_success")
_OF_DEFENSES = ("defense_cost", "defense_gain")


class Requirement(Settings):
    measure: Literal[
        "score",
        "macro_f1",
        "accuracy",
        "binary_f1",
        "detection_rate",
        "false_alarm_rate",
        "rare_recall",
        "attack_success",
        "degradation",
        "defense_cost",
        "defense_gain",
        "total_loss",
        "bytes_up",
        "bytes_down",
    ]
    at_least: float | None = None
    at_most: float | None = None
    attack: str | None = None
    """By default every attack that has the measure."""
    defense: str | None = None
    """By default every defense but the control, unless that is the only one."""
    confident: bool = False
    """Whether the whole 95% interval must keep the bound, and not only the mean."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.at_least is None and self.at_most is None:
            raise InputError("give `at_least` or `at_most`.")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise InputError("`at_least` is above `at_most`, so nothing could meet both.")
        if max(self.at_least or 0, self.at_most or 0) > 1 and "bytes" not in self.measure:
            raise InputError(f"{self.measure} is never above 1. Write 5% as 0.05.")
        return self

    def cells(self, attacks: Collection[str], defenses: Collection[str]) -> list[tuple[str, str]]:
        """The attacks and defenses that it applies to."""
        for kind, label, labels in [
            ("attack", self.attack, attacks),
            ("defense", self.defense, defenses),
        ]:
            if label is not None and label not in labels:
                raise InputError(unknown(f"{kind} label", label, labels), (kind,))
        others = [label for label in defenses if label != UNDEFENDED] or [UNDEFENDED]
        cells = [
            (attack, defense)
            for attack in ([self.attack] if self.attack else attacks)
            for defense in ([self.defense] if self.defense else others)
            if self._is_measured(attack, defense)
        ]
        if not cells:
            raise InputError(f"none of the runs that it applies to has a {self.measure}.")
        return cells

    def _is_measured(self, attack: str, defense: str) -> bool:
        clean, undefended = attack == NO_ATTACK, defense == UNDEFENDED
        return not (
            (clean and self.measure in _OF_ATTACKS)
            or (undefended and self.measure in _OF_DEFENSES)
            or (clean and undefended and self.measure == "total_loss")
        )
