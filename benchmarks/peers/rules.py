"""Time one side's rules on seeded updates. It prints each case's best time and a digest.

    python rules.py testbed|peers

A peer gets its input ready-made, in each form that it takes, and its fastest form counts.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from task import without_torchvision

SIZES = [(10, 20_000), (10, 1_000_000), (30, 200_000), (100, 20_000), (100, 1_000_000)]
STEPS, NU = 3, 0.1  # of the geometric median, from zero: ByzFL's defaults
MOST_BYTES = 8e9  # ByzFL's NNM holds n x (n - f) x d values
SECONDS = 0.5  # to repeat a call for

Calls = dict[str, list[Callable[[], object]]]


def of_testbed(updates: np.ndarray, f: int) -> Calls:
    import testbed

    options = {rule: {} for rule in ("median", "trimmed_mean", "krum", "bulyan", "nnm")}
    options["geometric_median"] = {"iters": STEPS, "nu": NU, "init": "zero"}
    return {r: [partial(testbed.aggregate, r, updates, f=f, **o)] for r, o in options.items()}


def of_peers(updates: np.ndarray, f: int) -> Calls:
    without_torchvision()
    import byzfl
    from flwr.app import ArrayRecord, MetricRecord, RecordDict
    from flwr.server.strategy import aggregate as flower
    from flwr.serverapp.strategy.multikrum import select_multikrum

    def both(rule: Callable) -> list[Callable[[], object]]:
        return [partial(rule, updates), partial(rule, torch.from_numpy(updates))]

    pairs, one = [([row], 1) for row in updates], MetricRecord({"num-examples": 1})
    records = [RecordDict({"arrays": ArrayRecord([row]), "metrics": one}) for row in updates]
    # Flower's Bulyan finds all distances anew for each pick: at the largest size, for minutes.
    quick = len(updates) ** 2 * updates.size < 3e10
    return {
        "median": [partial(flower.aggregate_median, pairs), *both(byzfl.Median())],
        "trimmed_mean": [
            partial(flower.aggregate_trimmed_avg, pairs, (f + 0.5) / len(updates)),
            *both(byzfl.TrMean(f)),
        ],
        "krum": [
            lambda: select_multikrum(records, f, 1)[0]["arrays"].to_numpy_ndarrays(),
            *both(byzfl.Krum(f)),
        ],
        "bulyan": [
            lambda: flower.aggregate_bulyan(list(pairs), f, flower.aggregate_krum, to_keep=0)
        ]
        * quick,
        "geometric_median": both(byzfl.GeometricMedian(NU, STEPS)),
        "nnm": both(byzfl.NNM(f)) * (len(updates) * updates.nbytes < MOST_BYTES),
    }


def best(call: Callable[[], object]) -> tuple[float, float]:
    times = []
    while sum(times) < SECONDS or (len(times) < 3 and sum(times) < 4 * SECONDS):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), float(np.linalg.norm(np.asarray(result).astype(float)))


def main(side: str) -> None:
    rows = []
    for clients, parameters in SIZES:
        updates = np.random.default_rng(0).standard_normal((clients, parameters), np.float32)
        rules = {"testbed": of_testbed, "peers": of_peers}[side](updates, (clients - 3) // 4)
        for rule, calls in rules.items():
            if calls:
                rows.append([rule, clients, parameters, *min(map(best, calls))])
    sys.stdout.write(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
