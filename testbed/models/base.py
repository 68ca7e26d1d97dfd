"""A model as a scenario names it."""

from abc import abstractmethod

from pydantic import Field
from torch import nn

from testbed.models.module import ModuleNetwork
from testbed.models.network import Network
from testbed.registry import Component


class Model(Component):
    kind = "model"

    @abstractmethod
    def build(self, inputs: int, classes: int) -> nn.Module:
        """A new module that maps (rows, inputs) to (rows, classes), ending in an `nn.Linear`."""

    def network(self, inputs: int, classes: int) -> Network:
        return ModuleNetwork(self.build, inputs, classes)


class Regularised(Model):
    batch_norm: bool = False
    """Whether to normalise after each convolution, or each of the MLP's hidden layers."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The share of the fully connected units to drop in training."""
