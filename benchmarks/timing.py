"""Time whole processes, as a user would experience them."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import pandas as pd

CORES = os.cpu_count() or 1
TESTBED = str(Path(sys.executable).with_name("testbed"))


class Timing(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of the largest process."""
    output: str


def timed(
    *command: object, environment: Mapping[str, str] | None = None, status: int = 0
) -> Timing:
    with TemporaryFile("w+") as output, TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=log, env=environment
        )
        _, ended, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if os.waitstatus_to_exitcode(ended) != status:
            sys.exit(f"{command} failed:\n{log.read()[-3000:]}")
        bytes_a_unit = 1 if sys.platform == "darwin" else 1024
        return Timing(seconds, usage.ru_maxrss * bytes_a_unit / 1e9, output.read())


def one_a_core() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(CORES, get_context("spawn"))


def show(rows: Iterable[Sequence[object]], *columns: str) -> None:
    table = pd.DataFrame(rows, columns=columns).infer_objects().fillna(float("nan"))
    text = table.to_string(index=False, float_format="{:.3g}".format, na_rep="")
    sys.stdout.write(f"\n{text}\n")
    sys.stdout.flush()


def machine() -> str:
    return f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}"
