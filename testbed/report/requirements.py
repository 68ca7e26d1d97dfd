"""Judge the results by a scenario's `require` block."""

from collections.abc import Iterator
from itertools import product
from math import isnan

from testbed.controls import NO_ATTACK
from testbed.report.findings import Findings, Pair, is_working_detector
from testbed.report.wording import Cell, percent, under
from testbed.scenario.requirement import Requirement


def unmet(settings: list[Findings]) -> Iterator[str]:
    """A sentence for each bound that is broken, or that holds only because nothing was tested."""
    scenario = settings[0].tables.manifest["scenario"]
    has_attackers = any((found.tables.runs["attackers"] != "").any() for found in settings)
    for found, requirement in product(settings, map(Requirement.of, scenario["require"])):
        for attack, defense in requirement.cells(scenario["attacks"], scenario["defenses"]):
            cell, twin = found.cells[attack, defense], found.cells[NO_ATTACK, defense]
            if cell["diverged"] or twin["diverged"]:  # and so had nothing left to lose
                fault: str | None = "rests on a run that diverged"
            else:
                fault = _fault(requirement, cell) or _find_vacuous_run(
                    requirement, found, (attack, defense), has_attackers
                )
            if fault:
                where = f", with {found.name}," if found.name else ""
                yield f"{requirement.measure} of {defense} {under(attack)}{where} {fault}."


def _find_vacuous_run(
    requirement: Requirement, found: Findings, pair: Pair, has_attackers: bool
) -> str | None:
    """Return why the runs of `pair` prove nothing, or None. `has_attackers` is for the sweep."""
    (attack, defense), runs = pair, found.tables.runs
    runs = runs[(runs["defense"] == defense) & runs["attack"].isin([attack, NO_ATTACK])]
    is_baseline = has_attackers & (
        runs["attackers"] == ""
    )  # such as a sweep's point at 0 attackers
    if idle_count := ((runs["attacked_rounds"] == 0) & ~is_baseline).sum():
        return f"is untested: no attacker took part in {idle_count} of its {found.seeds} runs"
    if (runs["updated_rounds"] == 0).any():
        return "rests on a run whose model never changed"
    # Silencing the detector lowers these two measures. For the others, that counts as harm.
    rewards_silence = requirement.measure in ("false_alarm_rate", "attack_success")
    judged = [
        (NO_ATTACK, defense),
        *([pair] if rewards_silence and requirement.at_least is None else []),
    ]
    for cell in map(found.cells.__getitem__, judged):
        if not is_working_detector(cell):
            return (
                f"rests on a detector that does not work: {under(cell['attack'])} it detects "
                f"{percent(cell['detection_rate'])} of attack flows, with "
                f"{percent(cell['false_alarm_rate'])} false alarms"
            )
    return None


def _fault(requirement: Requirement, cell: Cell) -> str | None:
    ends = ["_low", "_high"] if requirement.confident else ["", ""]
    low, high = (cell[requirement.measure + end] for end in ends)
    verb = "may be" if requirement.confident else "is"
    if isnan(low):
        return "was not measured" + ("" if cell["status"] == "ok" else f": {cell['status']}")
    if requirement.at_least is not None and low < requirement.at_least:
        return f"{verb} {low:.4g}, below {requirement.at_least:g}"
    if requirement.at_most is not None and high > requirement.at_most:
        return f"{verb} {high:.4g}, above {requirement.at_most:g}"
    return None
