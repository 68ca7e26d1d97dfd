from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from testbed import Context, Defense, Deployer, InputError, ServerStep, Updates

from .root import Judging, margins, root_of


class AlarmBudget(Judging, ServerStep, Deployer, name="alarm_budget"):
    """Deploy a mean of the recent models, with its benign logit raised to hold false alarms down.

    They are counted on the benign rows of `bulwark`'s root set. Clients have trained on those, so
    the rate on new traffic is somewhat higher. Training goes on from the latest model, unshifted.
    """

    rate: float = Field(default=0.015, ge=0, le=1)
    """The share of those rows that may raise an alarm. A model below it is not shifted."""
    span: float = Field(default=0.1, ge=0, le=1)
    """The mean is a moving one, over about this share of the rounds so far. 0 turns it off."""

    def within(self, chain: Sequence[Defense]) -> Self:
        if (last := [stage for stage in chain if isinstance(stage, ServerStep)][-1]) is not self:
            raise InputError(f"{self.name} needs the finished model. Put it after {last.name}.")
        return super().within(chain)

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        if updates.rehearsal:
            return change
        memory, past = updates.memory, 1 - 1 / max(1, self.span * updates.round)
        memory["lag"] = lag = past * (memory.get("lag", 0) - change)  # the mean, minus the model
        if len(benign := root_of(updates).benign):
            shortfall = -np.quantile(margins(updates, change + lag, benign.features), self.rate)
            memory["shift"] = torch.tensor(max(0.0, float(shortfall)))
        return change

    def deploy(self, weights: Tensor, shared: Tensor, context: Context) -> Tensor:
        schema, weights = context.schema, weights.add(context.memory.get("lag", 0))
        weights[schema.benign - len(schema.classes)] += context.memory.get("shift", 0)
        return weights
