from collections.abc import Sequence
from math import ceil
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from testbed import Defense, Filter, InputError, ServerStep, Updates

from ..clipping import cap_weights
from ..geometry import norms
from ..identities import FollowsClients

_LONGEST_WINDOW = 10
_REFERENCES = 10


class FLDetector(FollowsClients, Filter, ServerStep, name="fldetector"):
    """Predict each client's update from its last one, and expel those that keep defying that.

    The prediction uses an L-BFGS estimate of the curvature. Once the gap statistic finds two
    clusters of errors, the higher one is expelled for good, if it is a minority, and the search
    ends. Ours: the window is a tenth of the run, from 2 to 10 rounds, and a client that sat rounds
    out is predicted from its last turn. Until it acts, it protects nothing. Where clients' data
    differs, it often expels honest ones, and is then spent.
    """

    citation = "Zhang, Cao, Jia and Gong, KDD 2022"

    warm_up: float = Field(default=0.2, ge=0, lt=1)
    """The share of the run before anyone is judged."""
    restart: bool = True
    """Whether the model then starts again from its first weights, in the rounds that are left."""

    def within(self, chain: Sequence[Defense]) -> Self:
        for stage in chain:
            if self.restart and isinstance(stage, ServerStep) and stage is not self:
                raise InputError(f"{stage.name} needs an unbroken run. Set `restart: false`.")
        return self

    def filter(self, updates: Updates) -> Updates:
        memory = updates.memory
        if "expelled" not in memory:
            self._score(updates)
            if updates.round > self.warm_up * updates.rounds:
                self._judge(updates)
        is_expelled = torch.isin(updates.clients, memory.get("expelled", torch.empty(0)))
        return cap_weights(updates).select(~is_expelled)

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        memory = updates.memory
        first: Tensor = memory.setdefault("first model", updates.model)
        if "expelled" in memory:
            return first - updates.model if memory.pop("restart", False) else change
        for name, latest in (("models", updates.model), ("gradients", -change)):
            memory[name] = _appended(memory.get(name), latest, _window(updates) + 1)
        return change

    def _score(self, updates: Updates) -> None:
        """Add to each client's record its share of the errors in the round's predictions."""
        memory, errors = updates.memory, {}
        turns = zip(
            self.memory_keys(updates, "turn"), self.memory_keys(updates, "errors"), strict=True
        )
        curvature = (
            _Curvature(memory["models"], memory["gradients"]) if "models" in memory else None
        )
        for (turn, record), gradient in zip(turns, -updates.matrix.double(), strict=True):
            if curvature and curvature.is_known and turn in memory:
                model_then, gradient_then = memory[turn]
                expected = gradient_then + curvature.times(updates.model - model_then)
                errors[record] = norms((expected - gradient)[None])[0].nan_to_num()
            memory[turn] = torch.stack([updates.model.double(), gradient])
        for record, error in errors.items():
            share = (len(errors) * error / sum(errors.values())).nan_to_num()
            memory[record] = _appended(memory.get(record), share, _window(updates))

    def _judge(self, updates: Updates) -> None:
        records = {
            int(key.split()[1]): errors.mean().item()
            for key, errors in sorted(updates.memory.items())
            if key.startswith("errors") and len(errors) == _window(updates)
        }
        scores = np.array(list(records.values()))
        if len(scores) > 2 and _has_two_clusters(scores, updates.rng):
            high = scores > _split(scores)[1]
            if 2 * high.sum() < len(scores):
                updates.memory["expelled"] = torch.tensor(list(records))[torch.tensor(high)]
                updates.memory["restart"] = torch.tensor(self.restart)


class _Curvature:
    """The compact form of L-BFGS's Hessian, from successive models and their gradients."""

    def __init__(self, models: Tensor, gradients: Tensor) -> None:
        s, y = models.diff(dim=0), gradients.diff(dim=0)
        self.is_known = bool(len(s) and s[-1].any() and s.isfinite().all() and y.isfinite().all())
        if self.is_known:
            self._rho, products = y[-1] @ s[-1] / (s[-1] @ s[-1]), s @ y.T
            lower, diagonal = products.tril(-1), products.diagonal().diag()
            top = torch.cat([self._rho * s @ s.T, lower], dim=1)
            middle = torch.cat([top, torch.cat([lower.T, -diagonal], dim=1)])
            self._sides, self._inverse = torch.cat([self._rho * s, y]), middle.pinverse()

    def times(self, vector: Tensor) -> Tensor:
        return self._rho * vector - (self._inverse @ (self._sides @ vector)) @ self._sides


def _window(updates: Updates) -> int:
    return min(_LONGEST_WINDOW, max(2, ceil(updates.rounds / 10)))


def _appended(past: Tensor | None, latest: Tensor, most: int) -> Tensor:
    return torch.cat([*([] if past is None else [past]), latest.double()[None]])[-most:]


def _split(scores: NDArray[np.float64]) -> tuple[float, float]:
    """Exact 2-means on a line: the sum of squares within clusters, and the lower one's end."""
    ordered = np.sort(scores)
    cuts = (np.split(ordered, [cut]) for cut in range(1, len(ordered)))
    return min((len(low) * low.var() + len(high) * high.var(), low[-1]) for low, high in cuts)


def _has_two_clusters(scores: NDArray[np.float64], rng: np.random.Generator) -> bool:
    """The gap statistic, against uniform scores."""
    if not np.ptp(scores):
        return False
    samples = [(scores - scores.min()) / np.ptp(scores), *rng.random((_REFERENCES, len(scores)))]
    within = np.log([[len(each) * each.var(), _split(each)[0] + 1e-12] for each in samples])
    one, two = within[1:].mean(axis=0) - within[0]
    return bool(one < two - within[1:, 1].std() * (1 + 1 / _REFERENCES) ** 0.5)
