"""The clean rows that the server holds, and what a model makes of them."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed import Defense, Dispatcher, InputError, Personaliser, Rows, Updates

_ATTACK_ROWS, _BENIGN_ROWS = 100, 500
_MOST = 0.25  # of any class: a server that held more would hardly need the clients
_WIDEST = 1e6  # a margin from a wrecked model


class Root(NamedTuple):
    attacks: Rows
    """An equal number of each class."""
    benign: Rows


def root_of(updates: Updates) -> Root:
    """Stages share it: each draws it in its first round, from the start of that round's numbers."""
    rows, benign = updates.server.rows, updates.server.schema.benign
    if "root" not in updates.memory:
        rng = np.random.Generator(np.random.PCG64(updates.rng.bit_generator.seed_seq))  # type: ignore[arg-type]
        labels, drawn = np.unique(rows.labels), []
        for label in labels:
            members = rng.permutation(np.flatnonzero(rows.labels == label))
            wanted = _BENIGN_ROWS if label == benign else _ATTACK_ROWS / max(1, len(labels) - 1)
            drawn.append(members[: ceil(min(wanted, _MOST * len(members)))])
        updates.memory["root"] = torch.tensor(np.concatenate(drawn))
    held = rows[updates.memory["root"].numpy()]
    return Root(held[held.labels != benign], held[held.labels == benign])


def margins(updates: Updates, change: Tensor, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """By how much the changed model's benign logit tops the others, for (..., inputs)."""
    server, flat = updates.server, inputs.reshape(-1, inputs.shape[-1])
    logits = server.infer(updates.model + change, flat).logits.T.numpy()
    logits = np.nan_to_num(logits).clip(-_WIDEST, _WIDEST)
    others = np.delete(logits, server.schema.benign, axis=0).max(axis=0)
    return np.reshape(logits[server.schema.benign] - others, inputs.shape[:-1])


class Judging(Defense):
    """A stage that runs the global model on the root set."""

    def within(self, chain: Sequence[Defense]) -> Self:
        for stage in chain:
            if isinstance(stage, Personaliser | Dispatcher):
                raise InputError(f"{self.name} needs a global model, and {stage.name} has none.")
        return super().within(chain)
