"""Keep each client's training close to the global model's course."""

from collections.abc import Sequence
from typing import Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import mse_loss, normalize, softplus

from testbed import (
    Adapter,
    Batch,
    Broadcaster,
    Client,
    Context,
    Defense,
    Dispatcher,
    Layout,
    Objective,
    Penalty,
    Personaliser,
    Reporter,
    Schema,
    ServerStep,
    Training,
    Updates,
)

from ..identities import FollowsClients
from .refusals import refuse


class FedProx(Objective, name="fedprox"):
    """Clients also minimise their squared distance from the weights that they began with."""

    citation = "Li, Sahu, Zaheer, Sanjabi, Talwalkar and Smith, MLSys 2020"

    mu: NonNegativeFloat = 0.01
    """The penalty is mu / 2 times that distance. At 0 this is FedAvg."""

    def penalty(self, client: Client) -> Penalty:
        def distance(batch: Batch) -> Tensor:
            start = client.model[-len(batch.weights) :]
            return self.mu / 2 * mse_loss(batch.weights, start, reduction="sum")

        return distance


class Moon(Objective, name="moon"):
    """Clients turn their features toward the global model's, and away from their last model's.

    The contrastive loss is on the last hidden layer: the paper's projection head is left out. In a
    client's first round its last model is the global one, and the loss is constant.
    """

    citation = "Li, He and Song, CVPR 2021"

    weight: NonNegativeFloat = 0.1
    """Of the contrastive loss. The paper tries 0.1 to 10, and 1 did worse on flows."""
    temperature: PositiveFloat = 0.5
    """Divides the two cosines."""

    def penalty(self, client: Client) -> Penalty | None:
        if "previous" not in client.memory:
            return None
        toward, away = (
            normalize(client.infer(weights, client.rows.features).features)
            for weights in (client.model, client.memory["previous"])
        )
        # The cross-entropy of two logits is the softplus of their difference.
        wrong_way = ((away - toward) / self.temperature).contiguous()

        def contrast(batch: Batch) -> Tensor:
            leads = (normalize(batch.features) * wrong_way[batch.positions]).sum(dim=1)
            return self.weight * softplus(leads).mean()

        return contrast

    def remember(self, trained: Tensor, client: Client) -> None:
        client.memory["previous"] = trained


class Scaffold(
    FollowsClients, Adapter, Broadcaster, Objective, Reporter, ServerStep, name="scaffold"
):
    """Clients correct each gradient by the server's control variate minus their own.

    It is valid only with plain SGD, so its clients use that, whatever the scenario says. The
    controls double the traffic. No codec or rule applies to them: the server averages each client's
    last one that the filters kept. Clients send their control, and not its change as in the paper,
    or one lost reply would bias every later round. The aggregator is `mean` unless one is named.

    It keeps the learning rate, so beside `fedavg` with momentum 0.9 its steps are 4 to 10 times
    shorter. For a matched comparison, set `training.momentum` to 0 or raise `lr`.
    """

    citation = "Karimireddy, Kale, Mohri, Reddi, Stich and Suresh, ICML 2020"
    default_rule = "mean"

    lr: PositiveFloat | None = None
    """By default the scenario's if that has SGD too, and otherwise SGD's usual one."""

    def within(self, chain: Sequence[Defense]) -> Self:
        refuse(self, chain, Personaliser | Dispatcher, "its controls need one global model")
        return self

    def adapt_training(self, training: Training) -> Training:
        lr = self.lr or (training.lr if training.optimizer == "sgd" else None)
        return training.replace(optimizer="sgd", momentum=0.0, lr=lr)

    def broadcast_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return (layout.trained.size,)

    def report_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return (layout.trained.size,)

    def broadcast(self, context: Context) -> Tensor:
        return _control(context)

    def penalty(self, client: Client) -> Penalty:
        correction = client.broadcast - _control(client)
        return lambda batch: (batch.weights * correction).sum()

    def report(self, trained: Tensor, client: Client) -> Tensor:
        descent = (client.model - trained)[client.layout.buffer_size :]
        gradient = descent / (client.steps * client.training.learning_rate)
        control = client.memory["control"] = gradient + _control(client) - client.broadcast
        return control

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        memory = updates.memory
        for key, control in zip(
            self.memory_keys(updates, "of"), updates.reports[self.name], strict=True
        ):
            moved = control - memory.get(key, 0)
            memory["control"] = memory.get("control", 0) + moved / updates.population
            memory[key] = control.clone()
        return change


def _control(context: Context) -> Tensor:
    control: Tensor = context.memory.get("control", torch.zeros(context.layout.trained.size))
    return control
