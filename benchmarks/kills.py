"""SIGKILL a study's processes at 20 random moments, and compare its models with a calm study's.

python benchmarks/kills.py
"""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from rich import print
from timing import TESTBED

import testbed

KILLS, LONGEST_WAIT = 20, 45
VICTIMS = ["driver"] * 3 + ["ClientAppActor", "raylet/raylet", "flower.simulation"]
SCENARIO = {
    "data": {"max_rows": 3000},
    "federation": {"per_round": 6},
    "training": {"rounds": 60},
    "attacks": {"flip": "label_flip"},
    "defenses": {"ef": ["top_k", "error_feedback"], "fedcep": "fedcep", "scaffold": "scaffold"},
    "seeds": [0, 1],
}


def kill(study: psutil.Popen, victim: str) -> bool:
    for process in [study] if victim == "driver" else study.children(recursive=True):
        with suppress(psutil.Error):
            if victim == "driver" or victim in " ".join(process.cmdline()):
                process.kill()
                return True
    return False


def finish(command: list, kills: Counter, chance: random.Random) -> None:
    """Run the command until it ends well, killing something now and then."""
    study = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while True:
        wait = chance.uniform(0, LONGEST_WAIT) if kills.total() < KILLS else None
        with suppress(psutil.TimeoutExpired):
            if status := study.wait(wait):
                sys.exit(f"the study ended with status {status}")
            return
        if kill(study, victim := chance.choice(VICTIMS)):
            kills[victim] += 1
            if victim == "driver":
                study.wait()
                study = psutil.Popen(command, stdout=subprocess.DEVNULL)


def main() -> None:
    expected = testbed.run(SCENARIO, engine="local").runs.model_hash.tolist()
    kills, chance, start = Counter(), random.Random(0), time.monotonic()
    while kills.total() < KILLS:
        with TemporaryDirectory() as scratch:
            Path(scratch, "s.yaml").write_text(json.dumps(SCENARIO))
            finish([TESTBED, "run", f"{scratch}/s.yaml", "--out", f"{scratch}/out"], kills, chance)
            if testbed.Results.read(f"{scratch}/out").runs.model_hash.tolist() != expected:
                sys.exit(f"the models differ, after {dict(kills)}")
        print(f"Same {len(expected)} models after {dict(kills)}, {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
