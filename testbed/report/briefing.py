"""Before and during training: what will run, and how far it has got."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from testbed.controls import NO_ATTACK
from testbed.engines.driver import Progress
from testbed.errors import listing
from testbed.report.console import show_facts, text
from testbed.report.data import brief_facts
from testbed.scenario.runs import Plan, Run, Trial


def show_plan(console: Console, plan: Plan, engine: str, missing: list[Trial]) -> None:
    scenario = plan.scenario
    world = plan.runs[0].trial.world  # the undefended run's
    clients = f"{len(world.shards)}, {world.participants} a round; {scenario.federation.partition}"
    clients += f"; {world.dropout:.0%} drop out" if world.dropout else ""
    training = f"{scenario.model}, {scenario.training.optimizer}, {scenario.training.rounds} rounds"
    federated = [run for run in plan.runs if not run.is_reference]
    facts = [fact for data in plan.datasets for fact in brief_facts(data)]
    facts += [
        ("Clients", _unless_swept(clients, ("federation",), plan)),
        ("Training", _unless_swept(training, ("model", "training"), plan)),
        ("Attackers", _attackers(plan.runs)),
        ("Attacks", _chains((r.attack, r.trial.attacks) for r in plan.runs if r.trial.attacks)),
        ("Defenses", _chains((run.defense, run.trial.pipeline.stages) for run in federated)),
        ("Adapted", _lines(filter(None, map(_adaptation, federated)))),
        ("References", listing(dict.fromkeys(r.defense for r in plan.runs if r.is_reference))),
        ("Sweep", "\n".join(f"{key}: {listing(values)}" for key, values in scenario.sweep.items())),
        ("Inapplicable", _lines(f"{r.defense}: {r.objection}" for r in plan.runs if r.objection)),
        ("Runs", _runs(plan, engine)),
        ("Reused", _reused(plan, set(missing))),
    ]
    console.print(text(plan.name, "bold"))
    show_facts(console, facts)


@contextmanager
def progress_bar(console: Console, trials: list[Trial]) -> Iterator[Progress]:
    columns = (
        progress.TextColumn("Training"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    hidden = console.quiet or not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=sum(trial.world.training.rounds for trial in trials))
        yield lambda rounds: bar.advance(task, rounds)


def _unless_swept(fact: str, sections: tuple[str, ...], plan: Plan) -> str:
    swept = any(key.startswith(sections) for key in plan.scenario.sweep)
    return f"{fact}; varied by the sweep" if swept else fact


def _adaptation(run: Run) -> str:
    """How a defense's model or training differs from the scenario's, if it does."""
    world, scenario = run.trial.world, run.scenario
    changes = [
        f"{key}={value}" for key, value in world.training if (key, value) not in scenario.training
    ]
    changes += [str(world.model)] * (world.model != scenario.model)
    return f"{run.defense}: {listing(changes)}" if changes else ""


def _attackers(runs: list[Run]) -> str:
    trials = [run.trial for run in runs if run.attack != NO_ATTACK]
    if not trials:
        return ""
    count = _span([len(trial.attackers) for trial in trials], "d")
    share = _span([trial.attacker_share for trial in trials], ".0%")
    return f"{count}, holding {share} of the training rows"


def _runs(plan: Plan, engine: str) -> str:
    scenario = plan.scenario
    factors = {
        "attack": len(scenario.attacks),
        "defense": len(scenario.defenses),
        "seed": len(scenario.seeds),
    }
    if scenario.sweep:
        factors["swept setting"] = len({repr(run.swept) for run in plan.runs})
    grid = " x ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in factors.items())
    references = sum(run.is_reference for run in plan.runs)
    others = f", and {references} for reference" if references else ""
    return f"{len(plan.runs)}: {grid}, with controls{others}; {engine} engine"


def _reused(plan: Plan, missing: set[Trial]) -> str:
    runs = sum(not run.objection and missing.isdisjoint(run.trials) for run in plan.runs)
    return f"{runs} of them, which were already trained in this folder" if runs else ""


def _chains(chains: Iterable[tuple[str, Iterable[object]]]) -> str:
    """Each label with what it resolved to. A sweep may resolve it in several ways."""
    lines: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for label, chain in chains:
        lines[label][" > ".join(map(str, chain))] = None
    shown = []
    for label, (first, *others) in lines.items():
        line = (
            first
            if first.partition("(")[0] == label and " > " not in first
            else f"{label}: {first}"
        )
        shown.append(f"{line}, varied by the sweep" if others else line)
    return "\n".join(shown)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(dict.fromkeys(lines))


def _span(values: list[float], form: str) -> str:
    return " to ".join(dict.fromkeys([format(min(values), form), format(max(values), form)]))
