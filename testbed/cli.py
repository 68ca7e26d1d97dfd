"""The `testbed` command."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from testbed.auditing import BUDGET
from testbed.errors import EngineError, InputError, at
from testbed.federation.faults import DEADLINE
from testbed.operating_system import validate_operating_system
from testbed.report.console import make_console, text

if TYPE_CHECKING:
    from testbed.report.results import Results

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_GO_ON = " What has finished is saved. Run the same command to go on."

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

ScenarioName = Annotated[str, typer.Argument(help="A YAML file, or a bundled scenario's name.")]
Data = Annotated[
    str | None, typer.Option(metavar="SOURCE", help="Flows to use in place of the scenario's.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where results go.", show_default="results/SCENARIO"),
]
EngineName = Annotated[
    str, typer.Option(metavar="flower|local", help="Flower on Ray, or this one process.")
]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Ray actors.", show_default="one a core")
]
RayAddress = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster.")]
Deadline = Annotated[
    float, typer.Option(metavar="SECONDS", help="Fail a run that makes no progress so long.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a scenario's dotted key to a YAML value."),
]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", metavar="FILE", help="Load this file's too.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"testbed {version('fl-testbed')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Test federated intrusion detectors under attack."""
    with _exit_status():
        validate_operating_system()


@app.command()
def run(
    scenario: ScenarioName,
    data: Data = None,
    settings: Overrides = None,
    out: Out = None,
    engine: EngineName = "flower",
    workers: Workers = None,
    ray_address: RayAddress = None,
    deadline: Deadline = DEADLINE,
) -> None:
    """Run a scenario's attacks against its defenses. Run it again to go on, or to add to it."""
    from testbed import study

    with _exit_status(_GO_ON):
        results = study.run(
            scenario,
            data=data,
            **_overrides_and_out(scenario, settings, out),
            engine=engine,
            workers=workers,
            ray_address=ray_address,
            deadline=deadline,
            verbose=True,
            command=shlex.join(["testbed", *sys.argv[1:]]),
        )
    _exit_if_failed(results)


@app.command()
def audit(
    scenario: ScenarioName,
    budget: Annotated[
        int, typer.Option(metavar="RUNS", help="What the search may spend on each defense.")
    ] = BUDGET,
    data: Data = None,
    settings: Overrides = None,
    out: Out = None,
    engine: EngineName = "flower",
    workers: Workers = None,
    ray_address: RayAddress = None,
    deadline: Deadline = DEADLINE,
) -> None:
    """Search all attacks for each defense's worst case. Run it again to go on."""
    from testbed import study

    with _exit_status(_GO_ON):
        found = study.audit(
            scenario,
            budget=budget,
            data=data,
            **_overrides_and_out(scenario, settings, out),
            engine=engine,
            workers=workers,
            ray_address=ray_address,
            deadline=deadline,
            verbose=True,
        )
    if found.failures:
        raise typer.Exit(FAILED)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where a run put its results.")],
    figures: Annotated[
        str | None, typer.Option(metavar="svg|pdf", help="Also write each figure to a file.")
    ] = None,
    attack: Annotated[
        str | None, typer.Option(metavar="LABEL", help="For those.", show_default="the worst")
    ] = None,
    defense: Annotated[
        str | None, typer.Option(metavar="LABEL", help="For those.", show_default="the best")
    ] = None,
    setting: Annotated[
        int | None,
        typer.Option(metavar="N", help="For those, in a sweep.", show_default="the worst"),
    ] = None,
) -> None:
    """Draw the report again from stored results, without training."""
    from testbed.report.results import Results, write_report
    from testbed.report.terminal import show_results
    from testbed.results.folder import claimed
    from testbed.results.store import FIGURES, manifest_of

    with _exit_status():
        if not figures and (attack or defense or setting is not None):
            raise InputError("--attack, --defense and --setting choose figures. Add --figures svg.")
        manifest_of(folder)  # before the lock, which would make the folder ours
        with claimed(folder):
            results, console = Results.read(folder), make_console()
            where = write_report(results, folder)
            if figures:
                choice: dict[str, Any] = {"attack": attack, "defense": defense, "setting": setting}
                saved = results.save_figures(folder / FIGURES, figures, **choice)
                where += f" {len(saved)} figures are in {folder / FIGURES}."
        show_results(console, results)
        console.print(text(where), soft_wrap=True)
    _exit_if_failed(results)


@app.command()
def data(
    source: Annotated[str, typer.Argument(help="A file, folder or glob, or a data set's name.")],
    settings: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what the loader makes of a data set."""
    from testbed.data.load import load
    from testbed.data.options import DataOptions
    from testbed.report.data import show_data
    from testbed.scenario.source import Source

    with _exit_status():
        overrides = {"data.source": source}
        for key, value in map(_parse_setting, settings or []):
            overrides[key if key == "plugins" else f"data.{key.removeprefix('data.')}"] = value
        spec = Source({}, overrides).settings()
        with at("data"):
            dataset = load(DataOptions.of(spec["data"]))
    if as_json:
        typer.echo(json.dumps(dataset.overview(), indent=2))
    else:
        show_data(make_console(), dataset)


@app.command("list")
def list_components(
    kind: Annotated[
        str | None,
        typer.Argument(help="attacks, defenses, models, partitions, datasets or scenarios."),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """List what a scenario can name."""
    from testbed.report.listing import show_list

    with _exit_status():
        _load(plugins)
        show_list(make_console(), kind)


@app.command()
def describe(name: str, plugins: Plugins = None) -> None:
    """Show a component's docstring, threat model, citation and parameters."""
    from testbed.report.catalogue import show_description

    with _exit_status():
        _load(plugins)
        show_description(make_console(), name)


@app.command("schema")
def print_schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from testbed.scenario.json_schema import build_json_schema

    with _exit_status():
        _load(plugins)
    typer.echo(json.dumps(build_json_schema(), indent=2))


@app.command()
def new(kind: Annotated[str, typer.Argument(metavar="attack|defense")], name: str) -> None:
    """Write a working plugin, NAME.py, to start from."""
    from testbed.authoring import new_plugin

    with _exit_status():
        path = new_plugin(kind, name)
    typer.echo(f"Wrote {path}. Edit it, then try it:\n\n    testbed check {path}")
    typer.echo(
        f"    testbed run label_flip --set 'plugins=[{path}]' --set {kind}s.mine={path.stem}"
    )


@app.command()
def check(
    file: Annotated[Path, typer.Argument(help="A Python file that defines plugins.")],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PLUGIN.PARAMETER=VALUE", help="In place of a default."),
    ] = None,
) -> None:
    """Property-test the attacks, defenses and models in a file."""
    from testbed import authoring

    with _exit_status():
        contracts = authoring.contracts_in(file, dict(map(_parse_setting, settings or [])))
        all_hold = authoring.check(make_console(), contracts)
    if not all_hold:
        raise typer.Exit(FAILED)


def _overrides_and_out(
    scenario: str, settings: list[str] | None, out: Path | None
) -> dict[str, Any]:
    overrides = dict(map(_parse_setting, settings or []))
    return {"overrides": overrides, "out": out or Path("results", Path(scenario).stem)}


def _exit_if_failed(results: Results) -> None:
    if results.unmet or (results.runs["status"] == "failed").any():
        raise typer.Exit(FAILED)


def _load(plugins: list[Path] | None) -> None:
    from testbed.registry import load_plugin_file

    for path in plugins or []:
        load_plugin_file(path)


def _parse_setting(setting: str) -> tuple[str, Any]:
    from testbed.scenario.source import parse_yaml

    key, equals, value = setting.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes KEY=VALUE, such as training.rounds=10, not {setting!r}.")
    try:
        return key.strip(), parse_yaml(value)
    except InputError as error:
        if not value.lstrip().startswith(("[", "{", '"', "'")):
            return key.strip(), value  # plain text that YAML would want quoted, such as *.csv
        raise InputError(f"--set {setting}: {error}") from None


@contextmanager
def _exit_status(if_interrupted: str = "") -> Iterator[None]:
    console = make_console(stderr=True)
    try:
        yield
    except (InputError, EngineError, OSError) as error:
        console.print(text("Error: ", "bold red") + text(error), soft_wrap=True)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except KeyboardInterrupt:
        console.print(f"Interrupted.{if_interrupted}", soft_wrap=True)
        raise typer.Exit(INTERRUPTED) from None
