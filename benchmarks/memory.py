"""The peak memory of large studies, over all of their processes, on the default engine.

python benchmarks/memory.py UNSW
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from rich import print
from timing import TESTBED, machine

ATTACKS = {"flip": "label_flip", "noise": "gaussian_noise", "door": "backdoor"}
DEFENSES = {"median": "median", "krum": "multi_krum", "clip": "norm_clip"}
DEFENSES |= {"small": ["top_k", "quantize", "error_feedback"]}
STUDIES = {
    "1,000 clients, 100 a round, 20 runs": {
        "federation": {"clients": 1000, "per_round": 100},
        "adversary": {"clients": 100},
        "training": {"rounds": 20},
        "seeds": [0],
    },
    "1,000 runs": {"training": {"rounds": 3}, "seeds": list(range(50))},
}


def gigabytes(study: psutil.Popen) -> float:
    """Pages that processes share count once."""
    total = 0
    with suppress(psutil.Error):
        for process in [study, *study.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e9


def main(data: str) -> None:
    print(machine())
    for name, settings in STUDIES.items():
        with TemporaryDirectory() as scratch:
            scenario = Path(scratch, "s.yaml")
            scenario.write_text(json.dumps(settings | {"attacks": ATTACKS, "defenses": DEFENSES}))
            command = [TESTBED, "run", scenario, "--data", data, "--out", f"{scratch}/out"]
            study, peak, start = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, time.time()
            while study.poll() is None:
                peak = max(peak, gigabytes(study))
                time.sleep(0.5)
        print(f"{name}: {peak:.1f} GB, {time.time() - start:.0f} s, status {study.returncode}")


if __name__ == "__main__":
    main(sys.argv[1])
