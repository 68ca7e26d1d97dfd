"""The report as a page, and its top as a notebook shows it."""

from functools import cache
from io import StringIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from ruamel.yaml import YAML

from testbed.controls import NO_ATTACK
from testbed.escaping import visible
from testbed.report import figures, grids
from testbed.report.figures.clients import MOST_CLIENTS
from testbed.report.figures.rows import defenses_of
from testbed.report.findings import DEAD, Findings, find_worst_point
from testbed.report.renderer import RENDERER_FAILURE, load_vega_bundle
from testbed.report.verdict import verdict
from testbed.report.wording import percent


def summary(
    settings: list[Findings], manifest: dict[str, Any], notes: list[str], unmet: list[str]
) -> str:
    return _render("notebook.html", settings, manifest, notes=notes, unmet=unmet)


def report(
    settings: list[Findings], manifest: dict[str, Any], notes: list[str], unmet: list[str]
) -> str:
    drawn, data = figures.contents(settings, manifest)
    vega = load_vega_bundle()
    options = {
        "setting": [found.name for found in settings],
        "attack": settings[0].attacks,
        "defense": defenses_of(settings[0]),
        "seed": manifest["scenario"]["seeds"],
    }
    return _render(
        "report.html",
        settings,
        manifest,
        notes=notes,
        unmet=unmet,
        options=options,
        figures={figure.name: figure for figure in drawn if vega},
        study={"charts": figures.charts(), "data": data, "choice": figures.choose(settings)},
        attacks=_resolved(manifest, "attack"),
        defenses=_resolved(manifest, "defense"),
        attackers=_attackers(settings),
        scenario=_as_yaml(manifest["scenario"]),
        vega=Markup(vega or ""),
        renderer_failure=RENDERER_FAILURE,
    )


def _render(template: str, settings: list[Findings], manifest: dict[str, Any], **more: Any) -> str:
    return _templates().get_template(template).render(settings=settings, manifest=manifest, **more)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(value),
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.globals.update(
        grids=grids,
        verdict=verdict,
        find_worst_point=find_worst_point,
        dead=DEAD,
        most_clients=MOST_CLIENTS,
    )
    return templates


def _resolved(manifest: dict[str, Any], kind: str) -> dict[str, list[tuple[Any, list[int]]]]:
    """For each label, its distinct chains with defaults filled in, and the sweep points of each."""
    chains: dict[str, dict[str, tuple[Any, list[int]]]] = {}
    point_indices: dict[str, int] = {}
    for cell in manifest["resolved"]:
        index = point_indices.setdefault(repr(cell["swept"]), len(point_indices))
        if (chain := cell[f"{kind}_chain"]) and cell[kind] in manifest["scenario"][f"{kind}s"]:
            chains.setdefault(cell[kind], {}).setdefault(repr(chain), (chain, []))[1].append(index)
    return {label: list(variants.values()) for label, variants in chains.items()}


def _attackers(settings: list[Findings]) -> dict[str, str]:
    """For each attack, how many clients it controls, and their share of the rows."""

    def span(low: object, high: object) -> str:
        return " to ".join(dict.fromkeys([str(low), str(high)]))

    seen: dict[str, list[tuple[int, float]]] = {}
    for runs in (found.tables.runs for found in settings):
        for attack, ids, share in runs[["attack", "attackers", "attacker_share"]].to_numpy():
            seen.setdefault(attack, []).append((len(ids.split()), share))
    del seen[NO_ATTACK]
    described = {}
    for attack, pairs in seen.items():
        counts, shares = zip(*pairs, strict=True)
        held = span(percent(min(shares), 0), percent(max(shares), 0))
        described[attack] = f"{span(min(counts), max(counts))}, with {held} of the rows"
    return described


def _as_yaml(value: Any) -> str:
    writer, text = YAML(typ="safe"), StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(value, text)
    return text.getvalue()
