"""The answer, in a few plain sentences: which defense, at what cost, and how sure."""

from collections.abc import Iterator
from math import isnan

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.report.findings import DEAD, Findings, is_working_detector
from testbed.report.wording import Cell, joined, percent, size, under, with_margin
from testbed.results.ranking import Standing
from testbed.results.statistics import MEASURED, NEGLIGIBLE, NO_DIFFERENCE

_SAME_BYTES = 0.01


def verdict(found: Findings) -> list[str]:
    """A headline, and then one point after another."""
    sentences = ["There is no verdict, since no defense finished all of its runs."]
    if found.ranking.standings:
        best = found.ranking.standings[0]
        sentences = [
            _unstopped(found) + _headline(found),
            _worst_case(found, best),
            " ".join(_what_gets_through(found, best)),
            " ".join(_clean_cost(found, best.defense)),
            _bytes(found, best.defense),
        ]
    if useless := [other.defense for other in found.ranking.standings if not other.useful]:
        sentences.append(f"Ranked last, for under half the best clean macro-F1: {joined(useless)}.")
    if left_out := found.ranking.left_out:
        sentences.append(f"Left out, for runs that failed or do not apply: {joined(left_out)}.")
    if idle := found.ranking.idle_attacks:
        sentences.append(f"Left out, because no attacker took part in any round: {joined(idle)}.")
    return list(filter(None, sentences))


def _unstopped(found: Findings) -> str:
    """Names the attacks that take over half of every ranked defense's clean score."""
    ranked = [standing.defense for standing in found.ranking.standings if standing.useful]
    compared = found.ranking.standings[1:]
    # Against the same measure with no attack, since a trigger may evade a model that is clean.
    unstopped = [
        attack
        for attack in found.ranking.attacks[1:]
        if all(
            found.cells[attack, defense]["score"] < found.cells[attack, defense]["score_clean"] / 2
            for defense in ranked
        )
    ]
    return f"No defense withstands {joined(unstopped, 'or')}. " if unstopped and compared else ""


def _headline(found: Findings) -> str:
    best, *others = found.ranking.standings
    rivals = [other.defense for other in others if other.contender]
    where = "in the worst case" if found.ranking.attacks[1:] else "with no attack"
    if not others:
        return f"There is nothing to compare {best.defense} with."
    if found.seeds == 1:
        return (
            f"One seed cannot tell the defenses apart. In this one, {best.defense} came first "
            f"{where}: run five or more to see if that holds."
        )
    if not any(other.useful for other in others):
        return f"Only {best.defense} detects well enough to be ranked."
    if not rivals:
        return f"{best.defense} is the best defense {where}, measurably ahead of the rest."
    tied = "any other" if len(rivals) == len(others) > 1 else joined(rivals, "or")
    return f"{best.defense} leads {where}, but {found.seeds} seeds cannot tell it from {tied}."


def _worst_case(found: Findings, best: Standing) -> str:
    attacked = len(found.ranking.attacks) > 1

    def worst(standing: Standing) -> str:
        score = with_margin(found.cells[standing.worst_attack, standing.defense], "score")
        return f"{score}, {under(standing.worst_attack)}" if attacked else score

    sentences = [f"Its {'lowest ' * attacked}{found.measure} is {worst(best)}."]
    for other in found.ranking.standings[1:]:
        if other.defense == UNDEFENDED:
            surely = other.useful and not other.contender
            sentences.append(
                f"That of {UNDEFENDED} is {'measurably lower: ' * surely}{worst(other)}."
            )
    if found.backdoors:
        sentences.append(
            "A score is macro-F1, times the share of any backdoor's rows still caught."
        )
    return " ".join(sentences)


def _what_gets_through(found: Findings, best: Standing) -> Iterator[str]:
    """The best of a poor field is still poor."""
    cells = [found.cells[attack, best.defense] for attack in found.ranking.attacks[1:]]
    if backdoors := [cell for cell in cells if cell["backdoor"] and cell["attack_success"] >= 0]:
        cell = max(backdoors, key=lambda cell: cell["attack_success"])
        yield (
            f"Against it, {cell['attack']} succeeds on {percent(cell['attack_success'], 0)} of its "
            f"rows ({percent(cell['attack_success_clean'], 0)} with no attack)."
        )
    if harmful := [cell for cell in cells if cell["degradation"] > NEGLIGIBLE]:
        cell = max(harmful, key=lambda cell: cell["degradation"])
        loss = f"{with_margin(cell, 'degradation')} macro-F1 to {cell['attack']}"
        yield f"It still loses {loss}{_doubt(cell['degradation_verdict'])}."
    already = found.died(NO_ATTACK, best.defense)
    clean = found.recalls[NO_ATTACK, best.defense]
    losses = {
        (attack, name): clean[name] - found.recalls[attack, best.defense][name]
        for attack in found.ranking.attacks[1:]
        for name in found.died(attack, best.defense)
        if name not in already
    }
    if suppressed := sorted(losses, key=losses.__getitem__, reverse=True):
        attack, worst = suppressed[0]
        names = [name for other, name in suppressed if other == attack]
        attacked = found.recalls[attack, best.defense][worst]
        yield (
            f"Under {attack} it no longer recognises {joined(names, 'or')}: the recall of {worst} "
            f"falls from {clean[worst]:.2f} to {attacked:.2f}."
        )
        if others := list(dict.fromkeys(other for other, _ in suppressed if other != attack)):
            yield f"It also loses a class under {joined(others)}."


def _clean_cost(found: Findings, defense: str) -> Iterator[str]:
    clean, control = found.cells[NO_ATTACK, defense], found.cells[NO_ATTACK, UNDEFENDED]
    compared = defense != UNDEFENDED and found.is_whole(NO_ATTACK, UNDEFENDED)
    rates = [
        f"{name} {percent(clean[rate])}" + f" ({UNDEFENDED}: {percent(control[rate])})" * compared
        for name, rate in [
            ("false alarms are", "false_alarm_rate"),
            ("recall of the rare classes is", "rare_recall"),
        ]
        if not isnan(clean[rate])
    ]
    if costs := [_cost(clean), *rates] if compared else rates:
        yield f"With no attack {'; '.join(costs)}."
    if not is_working_detector(clean):
        yield "It barely tells attacks from benign flows, so it is not a working detector."
    recalls = found.recalls[NO_ATTACK, defense]
    if unlearned := [name for name, recall in recalls.items() if recall < DEAD]:
        yield f"Even then it hardly ever recognises {joined(unlearned, 'or')}."


def _cost(clean: Cell) -> str:
    cost, reading = clean["defense_cost"], clean["defense_cost_verdict"]
    amount = with_margin(clean, "defense_cost")
    if reading == NO_DIFFERENCE:
        return "it costs no measurable macro-F1"
    words = f"it costs {amount}" if cost >= 0 else f"it gains {amount.removeprefix('-')}"
    return f"{words} macro-F1{_doubt(reading)}"


def _doubt(reading: str) -> str:
    return "" if reading == MEASURED else ", which may be chance"


def _bytes(found: Findings, defense: str) -> str:
    clean, control = found.cells[NO_ATTACK, defense], found.cells[NO_ATTACK, UNDEFENDED]
    sentence = f"A run uploads {size(clean['bytes_up'])} and downloads {size(clean['bytes_down'])}"
    if defense == UNDEFENDED or not (control["bytes_up"] > 0 and clean["bytes_up"] > 0):
        return f"{sentence}."
    ratio = clean["bytes_up"] / control["bytes_up"]
    if abs(ratio - 1) < _SAME_BYTES:
        return f"{sentence}. The upload is the same as {UNDEFENDED}'s."
    if ratio <= 0.5:
        return f"{sentence}. The upload is {1 / ratio:.1f} times smaller than {UNDEFENDED}'s."
    return f"{sentence}. The upload is {ratio:.2f} times {UNDEFENDED}'s."
