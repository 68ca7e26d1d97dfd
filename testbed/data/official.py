"""A publisher's own training and test files."""

import re
from fnmatch import fnmatch
from pathlib import Path

from testbed.data.known import KnownData
from testbed.data.options import DataOptions
from testbed.errors import InputError, listing

_TEST_FILE_NAME = re.compile(r"(?<![a-z])test(ing|set)?(?![a-z])", re.IGNORECASE)


def find_redundant_files(files: list[Path]) -> dict[Path, str]:
    """Map each file that is a declared subset of another of `files` to the other's name."""
    supersets = {k: v for known in KnownData.all() for k, v in known.redundant_files.items()}
    names = {file.name for file in files}
    return {file: supersets[file.name] for file in files if supersets.get(file.name) in names}


def find_test_files(names: list[str], known: type[KnownData], options: DataOptions) -> list[bool]:
    """Return whether each file is a test file under the publisher's split, if that applies."""
    if options.test or options.split not in ("auto", "official"):
        return [False] * len(names)
    declarations = KnownData.all() if options.split == "official" else [known]
    is_test = _match_test_files(names, declarations)
    if options.split == "official" and not any(is_test):
        raise InputError(
            "these are not a publisher's training and test files. Name the test file in data.test.",
            ("split",),
        )
    return is_test


def are_names_swapped(row_counts: list[int], is_test: list[bool], known: type[KnownData]) -> bool:
    training_row_count = sum(n for n, tested in zip(row_counts, is_test, strict=True) if not tested)
    return any(is_test) and training_row_count == known.official_test_row_count


def describe_split(
    names: list[str], is_test: list[bool], known: type[KnownData], options: DataOptions
) -> list[str]:
    """Return a note on which files are scored, or on test files that were pooled."""
    if options.test:
        return []
    if any(is_test):
        tested = listing(name for name, tested in zip(names, is_test, strict=True) if tested)
        return [f"The split is the publisher's, with {tested} as the test rows."]
    is_official = _match_test_files(names, [known])
    pooled = [
        name
        for name, official in zip(names, is_official, strict=True)
        if official or _TEST_FILE_NAME.search(name)
    ]
    if not 0 < len(pooled) < len(names):
        return []
    remedy = "Remove data.split" if any(is_official) else "Set data.test"
    return [
        f"The rows of {listing(pooled, 5)} are pooled with the other files and split again, which "
        f"can raise the scores. {remedy} to score on them alone."
    ]


def _match_test_files(names: list[str], declarations: list[type[KnownData]]) -> list[bool]:
    """Return all False unless both parts are present."""
    patterns = [known.official_test.lower() for known in declarations if known.official_test]
    is_test = [any(fnmatch(name.lower(), pattern) for pattern in patterns) for name in names]
    return [False] * len(names) if all(is_test) else is_test
