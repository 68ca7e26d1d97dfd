"""How long the report of 1,000 runs takes to draw, and how large it is.

python benchmarks/report.py FOLDER
"""

import sys
from pathlib import Path

from rich import print
from timing import TESTBED, machine, timed

import testbed

# The models are tiny, since the report's work depends only on the runs, rounds and classes.
TINY = {"data": {"max_rows": 400}, "model": {"mlp": {"hidden": [8]}}, "federation": {"clients": 5}}
TINY |= {"adversary": {"clients": 1}}
RULES = ["median", "multi_krum", "trimmed_mean"]
STUDIES = {
    "25 attacks x 40 defenses": {
        "attacks": {f"reversed x{n}": {"sign_flip": {"scale": n}} for n in range(1, 25)},
        "defenses": {
            f"{rule} under {n / 10}": [{"norm_clip": {"bound": n / 10}}, rule]
            for rule in RULES
            for n in range(1, 14)
        },
        "seeds": [0],
    },
    "50 swept values x 5 seeds": {
        "attacks": {"reversed": "sign_flip"},
        "defenses": {"multi_krum": "multi_krum"},
        "sweep": {"attacks.reversed.sign_flip.scale": [n / 5 for n in range(1, 51)]},
    },
}


def main(folder: Path) -> None:
    print(machine())
    for number, (name, scenario) in enumerate(STUDIES.items(), 1):
        if not (out := folder / str(number)).exists():
            testbed.run(TINY | scenario, out=out)
        seconds = timed(TESTBED, "report", out).seconds
        megabytes = (out / "report.html").stat().st_size / 1e6
        print(f"{name}: {seconds:.1f} s, {megabytes:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
