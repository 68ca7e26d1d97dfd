"""What the loader made of a data set."""

from collections import defaultdict

from rich import box
from rich.console import Console
from rich.table import Table

from testbed.data.dataset import FEW_TEST_ROWS, Dataset
from testbed.errors import listing
from testbed.report.console import Fact, show_facts, text


def brief_facts(data: Dataset) -> list[Fact]:
    """The few lines that come before a run."""
    about = data.overview()
    dropped = [f"{rows:,} rows ({reason})" for reason, rows in about["dropped_rows"].items()]
    if about["dropped"]:
        dropped.append(f"columns {listing(about['dropped'], 8)}")
    repaired = sum(sum(faults.values()) for faults in about["repaired"].values())
    flow_count = sum(about["flows"].values())
    return [
        ("Data", _name(data)),
        ("Rows", f"{_sides(data)}, of {flow_count:,} flows; {len(about['features'])} features"),
        ("Classes", listing(f"{name} {rows:,}" for name, rows in about["classes"].items())),
        *_small_classes(data),
        ("Dropped", "; ".join(dropped)),
        ("Repaired", f"{repaired:,} cells (`testbed data` lists them)" if repaired else ""),
        *(("Note", note) for note in about["notes"]),
    ]


def show_data(console: Console, data: Dataset) -> None:
    about = data.overview()
    reasons = defaultdict(list)
    for column, reason in about["dropped"].items():
        reasons[reason].append(column)
    repairs = (
        f"{column}: " + ", ".join(f"{count:,} {fault}" for fault, count in faults.items())
        for column, faults in about["repaired"].items()
    )
    text_columns = [name for name in about["features"] if name not in data.schema.numeric]
    facts = [
        ("Data", _name(data)),
        ("Cite", about["citation"] or ""),
        ("Label", f"{about['label']}; the benign class is {about['benign'] or 'absent'}"),
        ("Rows", f"{about['rows_read']:,} read, {about['rows']:,} kept: {_sides(data)}"),
        ("Rows dropped", "\n".join(f"{n:,}: {why}" for why, n in about["dropped_rows"].items())),
        ("Features", f"{len(about['features'])}, as {len(about['inputs'])} inputs"),
        ("  numeric", ", ".join(data.schema.numeric)),
        ("  text", ", ".join(text_columns)),
        ("Dropped", "\n".join(f"{', '.join(names)}: {why}" for why, names in reasons.items())),
        ("Repaired", "\n".join(repairs)),
        ("Relabelled", listing(f"{old} > {new}" for old, new in about["relabelled"].items())),
        *_small_classes(data),
        *(("Note", note) for note in about["notes"]),
        ("Cannot run", about["obstacle"] or ""),
    ]
    show_facts(console, facts)

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Class", overflow="fold")
    for heading in ("Flows", "Distinct", "Train", "Score"):
        table.add_column(heading, justify="right")
    for name in about["classes"]:
        counts = (about[side][name] for side in ("flows", "classes", "train_rows", "test_rows"))
        table.add_row(text(name), *(f"{count:,}" for count in counts))
    console.print()
    console.print(table)


def _name(data: Dataset) -> str:
    return "SYNTHETIC flows (use --data for real ones)" if data.synthetic else data.name


def _sides(data: Dataset) -> str:
    return f"{len(data.train):,} to train on, {len(data.test):,} to score on"


def _small_classes(data: Dataset) -> list[Fact]:
    schema, few = data.schema, FEW_TEST_ROWS
    sides = list(zip(schema.classes, schema.train_counts, schema.test_counts, strict=True))
    groups = {
        "no test rows, so left out of macro-F1": [c for c, _, test in sides if not test],
        f"under {few} test rows, yet a full share of macro-F1": [
            c for c, train, test in sides if train and 0 < test < few
        ],
        "no training rows, so F1 0 in macro-F1": [c for c, train, _ in sides if not train],
    }
    return [("Too small", "\n".join(f"{listing(of)}: {how}" for how, of in groups.items() if of))]
