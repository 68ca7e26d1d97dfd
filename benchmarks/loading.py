"""Time the loader on a large CSV, beside `pandas.read_csv` alone.

    python benchmarks/loading.py SAMPLE.csv [--rows 3000000]

The large file is the sample, repeated, with its non-zero numbers perturbed so that rows differ.
"""

import os
from pathlib import Path
from sys import executable
from tempfile import TemporaryDirectory

import typer
from rich.console import Console
from timing import TESTBED, machine, timed

CAP = 100_000

# Run as a process of its own: a child's peak memory would otherwise include ours.
ENLARGE = """
import sys, numpy as np, pandas as pd, pyarrow as pa, pyarrow.csv
sample, rows, rng = pd.read_csv(sys.argv[1]), int(sys.argv[3]), np.random.default_rng(0)
numeric = sample.select_dtypes("number").astype(float)
digits = np.where((numeric.fillna(0) % 1 == 0).all(), 1, 1e6)
with open(sys.argv[2], "wb") as out:
    for start in range(0, rows, len(sample)):
        noisy = np.round(numeric * rng.uniform(0.9, 1.1, numeric.shape) * digits) / digits
        copy = sample.assign(**noisy).head(rows - start)
        style = pa.csv.WriteOptions(include_header=not start, quoting_style="none")
        pa.csv.write_csv(pa.Table.from_pandas(copy, preserve_index=False), out, style)
"""
READ = "import sys, pandas; pandas.read_csv(sys.argv[1])"


def main(sample: Path, rows: int = 3_000_000) -> None:
    console = Console(highlight=False)
    console.print(machine())
    for size in (rows // 10, rows):
        with TemporaryDirectory() as scratch:
            large, environment = Path(scratch, "large.csv"), os.environ | {"TESTBED_CACHE": scratch}
            timed(executable, "-c", ENLARGE, sample, large, size)
            load = (TESTBED, "data", large, "--json")
            timings = {
                "pandas.read_csv": timed(executable, "-c", READ, large),
                "testbed data": timed(*load, environment=environment),
                "again, from the cache": timed(*load, environment=environment),
                f"max_rows={CAP}": timed(
                    *load, "--set", f"max_rows={CAP}", environment=environment
                ),
            }
            console.print(f"\n{size:,} rows, {large.stat().st_size / 1e9:.2f} GB")
        for name, timing in timings.items():
            ratio = timing.seconds / timings["pandas.read_csv"].seconds
            console.print(
                f"{name:24}{timing.seconds:6.1f} s {ratio:6.2f}x {timing.gigabytes:6.2f} GB"
            )


if __name__ == "__main__":
    typer.run(main)
