"""What every peer is given: a run of grid.yaml, as the arrays that `speed.py` prepared."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import torch
from sklearn.metrics import f1_score
from torch import Tensor, nn

CLIENTS, ATTACKERS, BATCH = 10, 2, 64
SGD = {"lr": 0.05, "momentum": 0.9}

_arrays = cache(lambda path: {name: torch.from_numpy(a) for name, a in np.load(path).items()})


class Task(NamedTuple):
    path: str
    attack: str
    defense: str
    rounds: int

    @property
    def arrays(self) -> dict[str, Tensor]:
        return _arrays(self.path)

    def model(self) -> nn.Sequential:
        inputs, classes = self.arrays["test_x"].shape[1], int(self.arrays["classes"])
        layers = [nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(64, classes))

    def attack_by(self, client: int) -> str:
        return self.attack if client in self.arrays["attackers"] else "none"

    def rows(self, client: int) -> tuple[Tensor, Tensor]:
        features, labels = self.arrays[f"x{client}"], self.arrays[f"y{client}"]
        if self.attack_by(client) == "flip":
            labels = torch.full_like(labels, int(self.arrays["benign"]))
        return features, labels

    @torch.no_grad()
    def macro_f1(self, model: nn.Module) -> float:
        predicted = model(self.arrays["test_x"]).argmax(dim=1)
        return float(f1_score(self.arrays["test_y"], predicted, average="macro"))


def serve(run: Callable[[Task], list[float]]) -> None:
    """Do the tasks on the command line. The last line printed has each one's time and score."""
    results = []
    for task in json.loads(sys.argv[1]):
        start = time.perf_counter()
        scores = run(Task(*task))
        results.append([time.perf_counter() - start, np.mean(scores[-5:])])
    sys.stdout.write(f"\n{json.dumps(results)}\n")


def without_torchvision() -> None:
    sys.modules["torchvision"] = Mock()
