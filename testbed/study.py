"""`testbed.run` and `testbed.audit`: take a scenario all the way to its results."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from testbed.auditing import BUDGET
from testbed.data.options import FRAME
from testbed.engines import Engine, check_engine, open_engine
from testbed.errors import InputError
from testbed.federation.faults import DEADLINE
from testbed.files import expanded
from testbed.imports import add_plugin_directory
from testbed.operating_system import validate_operating_system
from testbed.report.console import make_console, text
from testbed.scenario.proofreading import proofread
from testbed.scenario.source import Source

if TYPE_CHECKING:
    import pandas as pd

    from testbed.auditing.audit import Audit
    from testbed.journal import Journal
    from testbed.report.results import Results
    from testbed.scenario.runs import Plan, Trial
    from testbed.scenario.schema import Scenario


def run(
    scenario: str | PathLike[str] | Mapping[str, Any] | Scenario,
    *,
    data: str | PathLike[str] | pd.DataFrame | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    engine: str | Engine = "flower",
    workers: int | None = None,
    ray_address: str | None = None,
    deadline: float = DEADLINE,
    verbose: bool = False,
    command: str | None = None,
) -> Results:
    """Run every attack against every defense, and return the tables.

    Args:
        scenario: A file, a bundled scenario's name, a mapping like a file's, or a `Scenario`.
        data: Takes the place of the scenario's `data.source`.
        overrides: Values by dotted key, as with `--set`.
        out: A folder for the report, the tables and the models. What was trained there before is
            reused. By default nothing is written.
        engine: "flower" for a Flower simulation on Ray, or "local" for this process.
        workers: How many Ray actors train clients. By default one a core.
        ray_address: HOST:PORT of a Ray cluster to join, in place of starting Ray here.
        deadline: After how many seconds without progress a plugin's run fails.
        verbose: Print the plan, a progress bar and the table, as the command line does.
        command: What the report should say that the study was started with.

    Raises:
        InputError: Before any training, if the scenario or the data is wrong.
        EngineError: If the simulation cannot start, or the disk is full. A plugin that raises
            fails only its own runs.
    """
    source, frame = _read(scenario, data, overrides, deadline)
    console = make_console()
    console.quiet = not verbose

    with ExitStack() as resources:
        carrier = engine
        if isinstance(carrier, str):
            carrier = resources.enter_context(open_engine(carrier, workers, ray_address))
        proofread(source)
        # Imported only now, so that this and the engine's process import at the same time.
        from testbed.engines.driver import drive
        from testbed.journal import Journal, StoredJournal
        from testbed.report.briefing import progress_bar, show_plan
        from testbed.results.folder import claimed
        from testbed.scenario.plan import plan_of

        plan, journal = plan_of(source, frame), Journal()
        if folder := None if out is None else expanded(out):
            journal = StoredJournal(resources.enter_context(claimed(folder)), plan.trials)
        missing = [trial for trial in plan.trials if not journal.is_finished(trial)]
        show_plan(console, plan, engine if isinstance(engine, str) else "flower", missing)
        if missing:
            with progress_bar(console, missing) as progress:
                drive(missing, carrier, journal, progress, deadline)
        return _conclude(plan, journal, folder, console, command)


def audit(
    scenario: str | PathLike[str] | Mapping[str, Any] | Scenario,
    *,
    budget: int = BUDGET,
    data: str | PathLike[str] | pd.DataFrame | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | PathLike[str] | None = None,
    engine: str = "flower",
    workers: int | None = None,
    ray_address: str | None = None,
    deadline: float = DEADLINE,
    verbose: bool = False,
) -> Audit:
    """Search all attacks and their parameters for each of a scenario's defenses' worst case.

    `budget` is how many attacked runs the search may spend on each defense. The rest is as for
    `run`.
    """
    source, frame = _read(scenario, data, overrides, deadline)
    check_engine(engine, workers, ray_address)
    proofread(source)
    from testbed.auditing.audit import Auditor
    from testbed.engines.driver import drive
    from testbed.journal import Journal, StoredJournal
    from testbed.report.audit import show_audit, show_scope
    from testbed.report.briefing import progress_bar
    from testbed.results.folder import claimed
    from testbed.scenario.schema import Scenario

    console, in_memory = make_console(), Journal()
    console.quiet = not verbose

    def train(trials: list[Trial]) -> Journal:
        journal = StoredJournal(work, trials) if work else in_memory
        if missing := [trial for trial in trials if not journal.is_finished(trial)]:
            with (
                open_engine(engine, workers, ray_address) as carrier,
                progress_bar(console, missing) as progress,
            ):
                drive(missing, carrier, journal, progress, deadline)
        return journal

    with source.explaining():
        auditor = Auditor(Scenario.of(source.settings()), frame, train, budget)
    with nullcontext() if out is None else claimed(expanded(out)) as work:
        show_scope(console, source.name, auditor)
        show_audit(console, found := auditor.run())
        if out is not None:
            console.print(text(f"The files are in {found.save(expanded(out))}."), soft_wrap=True)
    return found


def _read(
    scenario: Any, data: Any, overrides: Mapping[str, Any] | None, deadline: float
) -> tuple[Source, pd.DataFrame | None]:
    validate_operating_system()
    if not isinstance(overrides, Mapping | None):
        raise InputError('overrides must be a mapping, such as {"training.rounds": 10}.')
    if not 0.1 <= deadline <= 1e8:
        raise InputError(f"the deadline must be from 0.1 to 1e8 seconds, not {deadline}.")
    frame, overrides = None, dict(overrides or {})
    if isinstance(data, str | PathLike):
        overrides["data.source"] = data
    elif hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas is not imported yet
        frame, overrides["data.source"] = data, FRAME
    elif data is not None:
        raise InputError(f"data must be a path or a pandas DataFrame, not {type(data).__name__}.")
    source = Source.of(scenario, overrides)
    for path in filter(Path.is_file, source.plugin_paths):  # the engine's process copies `sys.path`
        add_plugin_directory(path)
    return source, frame


def _conclude(
    plan: Plan, journal: Journal, folder: Path | None, console: Console, command: str | None
) -> Results:
    from testbed.report.results import Results, write_report
    from testbed.report.terminal import show_results
    from testbed.results import store
    from testbed.results.details import model_files
    from testbed.results.tabulation import tabulate

    results = Results(**vars(tabulate(plan, journal.outcome, command)))
    try:
        earlier = folder and store.save(results, model_files(plan, journal.outcome), folder)
    finally:  # if the disk is full, the table is all that there is to show
        if not console.quiet:
            show_results(console, results)
    if folder:
        moved = f" Earlier results moved to {earlier}." if earlier else ""
        console.print(text(write_report(results, folder) + moved), soft_wrap=True)
    return results
