"""The tables that go into the page, a notebook or a paper, as plain text in rows and columns."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from testbed.controls import NO_ATTACK
from testbed.report.findings import Findings
from testbed.report.wording import Cell, joined, percent, setting_name, size, with_margin
from testbed.results.statistics import NEGLIGIBLE

BROKEN = 0.9  # of its clean score, below which an attack has broken a defense
COUNTING_NOTE = (
    "Detection and false alarm rates count every flow. Other scores count each distinct row once."
)


class Grid(NamedTuple):
    caption: str
    header: list[str]
    rows: list[list[str]]


def standings(found: Findings) -> Grid:
    rows = []
    for standing in found.ranking.standings:
        clean = found.cells[NO_ATTACK, standing.defense]
        backdoors = [a for a in found.backdoors if a in found.ranking.attacks]
        successes = [
            found.cells[attack, standing.defense]["attack_success"] for attack in backdoors
        ]
        row = {
            "Defense": marked(clean),
            f"Worst {found.measure}": _score(found.cells[standing.worst_attack, standing.defense]),
            "Under": standing.worst_attack,
            "May be best": "yes" if standing.contender else "no",
            **({"Backdoor success": percent(max(successes))} if successes else {}),
            "Clean macro-F1": with_margin(clean, "macro_f1"),
            "False alarms": percent(clean["false_alarm_rate"]),
            "Rare recall": percent(clean["rare_recall"]),
            "Upload": size(clean["bytes_up"]),
        }
        rows.append(row)
    caption = "Defenses by worst case. The last four columns are with no attack."
    return Grid(caption, list(rows[0]) if rows else ["Defense"], [[*r.values()] for r in rows])


def matrices(found: Findings) -> Iterator[Grid]:
    """One measure for every defense and attack."""

    def matrix(caption: str, attacks: list[str], show: Callable[[Cell], str]) -> Grid:
        rows = [
            [marked(found.cells[NO_ATTACK, defense])]
            + [_shown(found.cells.get((attack, defense)), show) for attack in attacks]
            for defense in found.defenses
            if (attacks[0], defense) in found.cells
        ]
        return Grid(caption, ["Defense", *attacks], rows)

    caption = "Macro-F1 under each attack."
    if found.backdoors:
        yield matrix(
            "Score under each attack, by which defenses are ranked: macro-F1, times the share of "
            "any backdoor's rows still caught.",
            found.attacks,
            lambda cell: with_margin(cell, "score"),
        )
        caption += " It has no triggered rows, so it does not show a backdoor."
    yield matrix(caption, found.attacks, lambda cell: with_margin(cell, "macro_f1"))
    if attacks := found.attacks[1:]:
        yield matrix(
            "Degradation: the macro-F1 lost to each attack.",
            attacks,
            lambda cell: with_margin(cell, "degradation"),
        )
        yield matrix(
            "Success by each attack's own measure, and in brackets with no attack.",
            attacks,
            lambda c: f"{percent(c['attack_success'])} ({percent(c['attack_success_clean'])})",
        )


def sweep_lines(settings: list[Findings], key: str) -> dict[str, list[Findings]]:
    """The settings along one swept key, for each combination of the others."""
    lines = defaultdict(list)
    for found in settings:
        lines[setting_name({k: v for k, v in found.values.items() if k != key})].append(found)
    return lines


def breaking_point(line: list[Findings], attack: str, defense: str) -> Findings | None:
    """The first setting, in the sweep's order, in which the attack breaks the defense."""
    cells = ((found, found.cells.get((attack, defense))) for found in line)
    return next((found for found, cell in cells if cell and _is_broken(cell)), None)


def _is_broken(cell: Cell) -> bool:
    return bool(cell["score"] < max(BROKEN * cell["score_clean"], NEGLIGIBLE))


def breaking_points(line: list[Findings], key: str, others: str) -> Grid:
    def shown(attack: str, defense: str) -> str:
        if broken := breaking_point(line, attack, defense):
            return str(broken.values[key])
        whole = all(found.is_whole(a, defense) for found in line for a in (attack, NO_ATTACK))
        return "holds" if whole else "-"

    attacks, defenses = line[0].attacks[1:], line[0].tables.manifest["scenario"]["defenses"]
    return Grid(
        f"Breaking points: the first {key} at which an attack takes over a tenth of the defense's "
        f"clean {line[0].measure}{f', with {others}' if others else ''}. It goes by the means, "
        f"on {joined([*dict.fromkeys(found.dataset for found in line)])} data.",
        ["Defense", *attacks],
        [[defense, *(shown(attack, defense) for attack in attacks)] for defense in defenses],
    )


def all_grids(settings: list[Findings]) -> Iterator[Grid]:
    for found in settings:
        for grid in (standings(found), *matrices(found)):
            where = f"On {found.dataset} data" + f", with {found.name}" * bool(found.name)
            yield grid._replace(caption=f"{grid.caption} {where}. {legend([found])}")
    for key in settings[0].values if settings[0].attacks[1:] else ():
        for others, line in sweep_lines(settings, key).items():
            yield breaking_points(line, key, others)


def legend(settings: list[Findings]) -> str:
    cells = [cell for found in settings for cell in found.cells.values()]
    seeds = settings[0].seeds
    parts = {
        f"Means of {seeds} seeds ± 95% intervals.": seeds > 1,
        "One seed, so no intervals.": seeds == 1,
        COUNTING_NOTE: settings[0].tables.manifest["format_version"] > 1,
        "* No global model: the honest clients' mean.": any(c["personalised"] for c in cells),
        "! A run diverged.": any(cell["diverged"] for cell in cells),
    }
    return " ".join(words for words, applies in parts.items() if applies)


def marked(cell: Cell) -> str:
    return str(cell["defense"]) + "*" * bool(cell["personalised"])


def _score(cell: Cell) -> str:
    return _shown(cell, lambda cell: with_margin(cell, "score"))


def _shown(cell: Cell | None, show: Callable[[Cell], str]) -> str:
    if cell is None:
        return ""
    if cell["status"] in ("failed", "inapplicable"):
        return str(cell["status"])
    return show(cell) + (" !" if cell["status"] == "diverged" else "")
