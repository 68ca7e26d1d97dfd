"""The one pipeline that every source goes through."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from testbed.data import cache, synthetic
from testbed.data.dataset import Dataset, Rows, Schema
from testbed.data.directories import FileListing
from testbed.data.encoding import encode
from testbed.data.gather import Part, Reader, gather
from testbed.data.kinds import settle_kinds
from testbed.data.known import KnownData, recognise
from testbed.data.labels import number_classes
from testbed.data.leaks import drop_leaks
from testbed.data.official import find_redundant_files
from testbed.data.options import FRAME, GENERIC, SYNTHETIC, DataOptions
from testbed.data.roles import controllable
from testbed.data.sources import find_files
from testbed.data.split import split
from testbed.data.table import Table
from testbed.data.times import correct_twelve_hour_clock
from testbed.errors import InputError, at, listing

_FEW_DISTINCT_ROWS = 100
_MAX_LISTED_FILES = 100


def load(
    options: DataOptions,
    frame: pd.DataFrame | None = None,
    site_column: str | None = None,
    by_site: bool = False,
) -> Dataset:
    """`frame` replaces `options.source`. `site_column` says who holds each row.

    With that column or `by_site`, each site keeps its own copy of a row that others have too.
    """
    if frame is None and options.source == FRAME:
        raise InputError("this scenario ran on a DataFrame. Pass it again as `data`.", ("source",))
    if is_synthetic := frame is None and options.source == SYNTHETIC:
        frame, options = synthetic.generate(), options.replace(dataset=GENERIC)
    with at("test"):
        tests = find_files(options.test) if options.test else FileListing(Path(), [])
    with at("source"):
        sources = find_files(options.source) if frame is None else FileListing(Path(), [])

    # The test files may lie in the source's own directory.
    redundant = find_redundant_files(sources.files)
    parts = [Part(frame)] if frame is not None else []
    parts += [
        Part(file, False, sources.get_partition_values(file))
        for file in sources.files
        if file not in redundant and file.resolve() not in tests.resolved_files
    ]
    for file in tests.files:
        is_in_source = frame is None and file.resolve() in sources.resolved_files
        parts.append(
            Part(file, True, (sources if is_in_source else tests).get_partition_values(file))
        )
    arguments = options, site_column, by_site or site_column is not None
    try:
        if frame is not None:
            data = replace(_prepare(parts, *arguments), synthetic=is_synthetic)
        else:
            entry = cache.entry_for([*sources.files, *tests.files], arguments)
            data = cache.read(entry) or _prepare(parts, *arguments)
            if not entry.exists():
                cache.write(entry, data)
    except MemoryError:
        raise InputError(f"{options.source} does not fit in memory. Set data.max_rows.") from None
    data.ledger.notes += _describe_skipped_files([sources, tests])
    data.ledger.notes += [
        f"{f.name} is not read: {of} has its rows." for f, of in redundant.items()
    ]
    return data


def _describe_skipped_files(listings: list[FileListing]) -> list[str]:
    read = {file for each in listings for file in each.resolved_files}
    skipped = [
        file.relative_to(each.root)
        for each in listings
        for file in each.skipped
        if file.resolve() not in read
    ]
    advice = "To read them, pass a glob that matches them, such as 'DIRECTORY/**/*'."
    return [f"Files not read: {listing(skipped, _MAX_LISTED_FILES)}. {advice}"] if skipped else []


def _read_table(
    parts: list[Part], options: DataOptions, site_column: str | None, by_site: bool
) -> tuple[Table, Reader]:
    """Read the parts again if the labels of later rows rule out the recognised data set."""
    table, reader = gather(parts, options, site_column, by_site)
    survey = reader.survey
    if options.dataset is None and survey.known.identifying_classes:
        known = recognise(survey.header, lambda _: reader.labels.written, are_all_labels=True)
        if known is not survey.known:
            name = GENERIC if known is KnownData else known.name
            return gather(parts, options.replace(dataset=name), site_column, by_site)
    return table, reader


def _prepare(
    parts: list[Part], options: DataOptions, site_column: str | None, by_site: bool
) -> Dataset:
    table, reader = _read_table(parts, options, site_column, by_site)
    survey, vocabulary, ledger = reader.survey, reader.parser.vocabulary, reader.ledger
    known, label = survey.known, survey.roles.label or "(file name)"
    settle_kinds(table, vocabulary, survey.is_text, survey.is_suspect, ledger)
    if options.split == "time" and (
        moved := correct_twelve_hour_clock(table.tags["time"], options.time_formats, known)
    ):
        ledger.notes.append(f"{moved:,} times from 1:00 to 7:59 are read as PM: the files omit it.")

    names, renumber, benign = reader.labels.settle(table.tags["label"], label, ledger)
    final_labels = renumber[table.tags["label"]]
    is_benign = np.array([name == benign for name in names])[final_labels]
    drop_leaks(table, vocabulary, reader.step_counts, is_benign, survey.is_suspect, ledger)
    table.tags["label"] = final_labels
    flow_counts = np.bincount(final_labels, table.tags["flow_count"], len(names))

    sides = split(table, options, by_site, ledger)
    encoded = encode(table, sides, vocabulary, options.scaling, ledger)
    order = np.concatenate([train := encoded.train, sides.test])
    class_ids, classes, benign_id = number_classes(table.tags["label"][order], names, benign)
    labels, frequent_labels = (class_ids[table.tags["label"][r]] for r in (order, sides.frequent))
    has_class = frequent_labels >= 0
    frequent = Rows(encoded.frequent, frequent_labels)[has_class]
    flow_weights = sides.flow_weights[np.r_[np.ones(len(sides.test), bool), has_class]]
    rows = Rows(encoded.matrix, labels)
    ledger.flow_counts = {name: int(flow_counts[names.index(name)]) for name in classes}
    ledger.notes += _describe_repetitive_classes(ledger.flow_counts, np.bincount(labels).tolist())

    training, scoring = rows[: len(train)], rows[len(train) :]
    published = known is not KnownData and reader.labels.recognised
    return Dataset(
        name=(known.title or known.name) if published else _own_name(options.source, known),
        synthetic=False,
        citation=known.citation if published else None,
        label=label,
        schema=Schema(
            classes=classes,
            benign=benign_id,
            train_counts=np.bincount(training.labels, minlength=len(classes)).tolist(),
            test_counts=np.bincount(scoring.labels, minlength=len(classes)).tolist(),
            features=encoded.features,
            inputs=encoded.inputs,
            numeric=encoded.numeric,
            controllable=controllable(list(encoded.numeric), known),
            list_lengths=survey.list_lengths,
            decimal=next(iter(reader.decimals)) if len(reader.decimals) == 1 else None,
        ),
        train=training,
        test=scoring,
        frequent=frequent,
        flow_weights=flow_weights,
        sites=np.unique(table.tags["site"][train], return_inverse=True)[1],
        ledger=ledger,
        fingerprint=cache.compute_fingerprint([training, scoring, frequent], flow_weights),
    )


def _describe_repetitive_classes(flow_counts: dict[str, int], row_counts: list[int]) -> list[str]:
    repetitive = [
        f"{name} ({row_count:,} of {flow_count:,} flows)"
        for (name, flow_count), row_count in zip(flow_counts.items(), row_counts, strict=True)
        if row_count < _FEW_DISTINCT_ROWS and flow_count >= 2 * row_count
    ]
    note = f"Few distinct rows are left, so scores are unreliable, for {listing(repetitive)}."
    return [note] if repetitive else []


def _own_name(source: str, known: type[KnownData]) -> str:
    name = Path(source).absolute().name
    return name if known is KnownData else f"{name} ({known.title or known.name} layout)"
