import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from testbed import Adjuster, Aggregator, Client, ServerStep, Updates

from .geometry import clipped, norms


class ClientMomentum(Adjuster, name="client_momentum"):
    """Each client sends a moving average of its updates, which narrows the honest spread.

    It starts from zero, so the first rounds move little. Attacks see the averages.
    """

    citation = "Karimireddy, He and Jaggi, ICML 2021"

    beta: float = Field(default=0.9, ge=0, lt=1)
    """The weight of the past."""

    def adjust(self, update: Tensor, client: Client) -> Tensor:
        average = update.lerp(client.memory.get("average", torch.zeros_like(update)), self.beta)
        client.memory["average"] = average
        return _but_buffers(average, update, client.layout.buffer_size)


class ServerMomentum(ServerStep, name="server_momentum"):
    """Add a share of the last step to each aggregate. It speeds learning, and stops no attack."""

    beta: float = Field(default=0.7, ge=0, lt=1)
    """That share."""

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        velocity = change.add(self.beta * updates.memory.get("velocity", 0))
        updates.memory["velocity"] = velocity
        return _but_buffers(velocity, change, updates.layout.buffer_size)


class SparseFed(Aggregator, name="sparsefed"):
    """Clip and average, then move only the largest coordinates, and save up the rest.

    The server does all of it, so it saves no upload.
    """

    citation = "Panda, Mahloujifar, Bhagoji, Chakraborty and Mittal, AISTATS 2022"
    invariants = ("order", "scale", "negation")

    ratio: float = Field(default=0.1, gt=0, le=1)
    """The share of the coordinates that move in a round."""
    beta: float = Field(default=0.9, ge=0, lt=1)
    """The server's momentum."""
    bound: PositiveFloat | None = None
    """The L2 norm to clip to. By default the round's median."""

    def aggregate(self, updates: Updates) -> Tensor:
        matrix, memory = updates.matrix, updates.memory
        mean = clipped(matrix, self.bound or norms(matrix).quantile(0.5)).mean(dim=0)
        velocity = mean.add(self.beta * memory.get("velocity", 0))
        owed = velocity.add(memory.get("owed", 0))
        largest = owed.abs().topk(max(1, int(self.ratio * len(owed)))).indices
        memory["velocity"] = velocity.index_fill(0, largest, 0)
        memory["owed"] = owed.index_fill(0, largest, 0)
        return _but_buffers(owed - memory["owed"], mean, updates.layout.buffer_size)


def _but_buffers(change: Tensor, plain: Tensor, buffer_size: int) -> Tensor:
    """Buffers are measurements. With momentum, a variance could overshoot below zero."""
    return torch.cat([plain[:buffer_size], change[buffer_size:]])
