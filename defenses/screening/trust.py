from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from testbed import Aggregator, Defense, InputError, Updates, Wrapper

from ..clipping import ABOUT_ZERO
from ..geometry import cosines, directions, norms
from ..identities import FollowsClients


class WholeModel(Aggregator):
    """A rule that runs or reads the network, and so cannot be applied to a part of it."""

    def within(self, chain: Sequence[Defense]) -> Self:
        for stage in chain:
            if isinstance(stage, Wrapper):
                raise InputError(f"{self.name} needs whole updates, and {stage.name} splits them.")
        return self


class FLTrust(WholeModel, name="fltrust"):
    """Trust each update by its cosine with the server's own, and give it that update's length.

    It needs no honest majority, but a clean root set. That is drawn once from the training rows,
    with every class in it, and the server trains on it for as many steps as an average client. If
    nobody is trusted, the model stays put.
    """

    citation = "Cao, Fang, Liu and Gong, NDSS 2021"

    rows: PositiveInt = 100
    """About how many the root set has, in the classes' proportions."""

    def aggregate(self, updates: Updates) -> Tensor:
        rows = updates.server.rows
        if "root" not in updates.memory:
            updates.memory["root"] = torch.tensor(self._root(rows.labels, updates.rng))
        own = updates.server.train(rows[updates.memory["root"].numpy()], updates.rng)[None]
        units = directions(updates.matrix)
        trust = (units @ directions(own)[0]).clamp(min=0)
        return updates.replace(matrix=units * norms(own).nan_to_num()).weighted_mean(trust)

    def _root(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        classes = (rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels))
        share = self.rows / len(labels)
        return np.concatenate([rows[: max(1, round(share * len(rows)))] for rows in classes])


class FoolsGold(FollowsClients, Aggregator, name="foolsgold"):
    """Distrust clients whose updates, summed over the rounds, point the same way as another's.

    It needs at least two colluders, and it also punishes honest clients with similar data. If
    nobody is trusted, the model stays put.

    The authors' two implementations disagree: one caps each norm at 1 and sums, and the other caps
    nothing and divides by n. Both make the step depend on how many clients are trusted, and the cap
    on the model's scale, so this takes the trust-weighted mean. For the cap, put
    `{norm_clip: {bound: 1}}` before it.
    """

    citation = "Fung, Yoon and Beschastnikh, RAID 2020"
    invariants = ABOUT_ZERO

    scope: Literal["all", "classifier"] = "all"
    """Which coordinates to compare."""

    def aggregate(self, updates: Updates) -> Tensor:
        first = updates.layout.encoder.stop if self.scope == "classifier" else 0
        keys, memory = self.memory_keys(updates, "history"), updates.memory
        for key, update in zip(keys, updates.matrix[:, first:], strict=True):
            memory[key] = update.double() + memory.get(key, 0)
        alike = cosines(torch.stack([memory[key] for key in keys])).fill_diagonal_(0)
        most = alike.amax(dim=1)
        pardoned = alike * torch.where(most[:, None] < most, most[:, None] / most, 1)
        trust = (1 - pardoned.amax(dim=1)).clamp(0, 1)
        trust = (trust / trust.max()).nan_to_num().clamp(max=0.99)
        return updates.weighted_mean((trust.logit() + 0.5).clamp(0, 1))
