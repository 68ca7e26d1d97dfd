"""An audit in the terminal."""

from math import isnan
from typing import Any

from rich.console import Console

from testbed.auditing.audit import Audit, Auditor
from testbed.auditing.harm import BACKDOOR, BREAKS_AT, MACRO_F1, RECALL
from testbed.errors import listing
from testbed.report.console import one_line, show_facts, text
from testbed.report.data import brief_facts

_TITLES = {MACRO_F1: "Macro-F1", RECALL: "Worst class", BACKDOOR: "Backdoor"}
_KNOWS = {"own": "their own updates", "honest": "the honest updates", "defense": "the defense"}


def show_scope(console: Console, name: str, auditor: Auditor) -> None:
    scenario, adversary = auditor.scenario, auditor.scenario.adversary
    rows = "validation rows again" if scenario.data.validation else "test rows"
    clients, start = len(auditor.world.shards), len(auditor.search.defaults)
    console.print(text(f"Audit of {name}", "bold"))
    facts = [
        ("Attackers", f"{adversary.count} of {clients}, who may know {_KNOWS[adversary.knows]}"),
        ("Defenses", listing(auditor.defenses)),
        ("Search", f"from {start} attacks, up to {auditor.search.budget} runs a defense"),
        (" ", f"on validation rows, seeds {listing(auditor.seeds)}"),
        ("Findings", f"on {rows}, seeds {listing(scenario.seeds)}"),
    ]
    show_facts(console, [*brief_facts(auditor.world.data), *facts])


def show_audit(console: Console, audit: Audit) -> None:
    for defense, findings in audit.findings.groupby("defense", sort=False):
        console.print(text(f"\n{one_line(defense)}", "bold"))
        rows = findings.to_dict("records")
        show_facts(console, [(_TITLES[row["measure"]], _finding(row)) for row in rows])
    limits = [f"{BREAKS_AT[measure]:.0%}" for measure in (MACRO_F1, RECALL, BACKDOOR)]
    legend = (
        "Broken is a loss of {} of the macro-F1, {} of the recall or {} of the stamped rows caught."
    )
    console.print(text(f"\n{legend.format(*limits)} ± is a 95% interval over seeds.", "dim"))
    show_facts(console, [("Left out", f"{name}: {why}") for name, why in audit.left_out.items()])
    errors = {error: name for name, error in reversed(audit.failures.items())}
    show_facts(console, [("Failed", f"{name}\n{error}") for error, name in errors.items()])
    if audit.failures:
        console.print(f"{len(audit.failures)} attacks failed, and a worse case may be among them.")


def _finding(row: dict[Any, Any]) -> str:
    what = {MACRO_F1: "", RECALL: "recall ", BACKDOOR: "success "}[row["measure"]]
    change = f"{what}{row['clean']:.3f} -> {row['attacked']:.3f}, harm {_signed(row, 'harm')}"
    if row["measure"] == RECALL:
        change += f", in {row['classes']}"
    if row["measure"] == BACKDOOR:
        change += f", at a macro-F1 of {row['macro_f1']:.3f}"
    lines = [change, f"by {_plainly(row['attack'])}"]
    if row["attack"] != row["default_attack"] and not isnan(row["gain"]):
        default = f"{_plainly(row['default_attack'])}, at {row['default_harm']:.3f}"
        lines.append(f"the worst default is {default}; difference {_signed(row, 'gain')}")
    shares = {"holds at": row["holds_at"], "broken at": row["breaks_at"]}
    states = [f"{state} {share:.0%}" for state, share in shares.items() if not isnan(share)]
    return "\n".join([*lines, f"{', '.join(states)} attackers; {row['scenario']}"])


def _signed(row: dict[Any, Any], name: str) -> str:
    margin = row[f"{name}_high"] - row[name]
    return f"{row[name]:.3f}" + ("" if isnan(margin) else f" ± {margin:.3f}")


def _plainly(written: str) -> str:
    return written[1:-1].replace('"', "")
