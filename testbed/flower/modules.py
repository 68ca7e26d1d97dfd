"""A user's own module, as the rules want to see it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from testbed.data.dataset import Rows, Schema
from testbed.errors import NeedsARun
from testbed.models.layout import Layout
from testbed.models.module import compute_logits, get_state_tensors
from testbed.models.network import Output


def ordered(module: nn.Module) -> tuple[list[str], Layout]:
    """Its floating-point tensors: buffers first, and the last `nn.Linear` last, as classifier."""
    tensors = get_state_tensors(module)
    linears = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    head = [id(tensor) for layer in linears[-1:] for tensor in layer.parameters()]

    def place(name: str) -> tuple[bool, bool]:
        return tensors[name].requires_grad, id(tensors[name]) in head

    usable = (n for n, t in tensors.items() if t.is_floating_point() and t.isfinite().all())
    names = sorted(usable, key=place)
    buffers = sum(not tensors[name].requires_grad for name in names)
    return names, Layout(tuple(tuple(tensors[name].shape) for name in names), buffers)


@dataclass(frozen=True)
class OwnWorkbench:
    """For rules such as FLTrust, with the server's own rows and the app's own training."""

    rows: Rows
    _module: nn.Module
    _model: Tensor
    _train: Callable[[nn.Module, Rows], object]

    @property
    def schema(self) -> Schema:
        raise NeedsARun("to know the data's classes and features")

    def train(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        self._train(module := self._loaded(self._model).train(), rows)
        state, (names, _) = module.state_dict(), ordered(self._module)
        return torch.cat([state[name].flatten() for name in names]).float().cpu() - self._model

    @torch.no_grad()
    def infer(self, weights: Tensor, inputs: NDArray[np.float32]) -> Output:
        return Output(
            torch.empty(0), compute_logits(self._loaded(weights).eval(), torch.tensor(inputs))
        )

    def _loaded(self, weights: Tensor) -> nn.Module:
        (names, layout), module = ordered(self._module), deepcopy(self._module)
        module.load_state_dict(dict(zip(names, layout.split(weights), strict=True)), strict=False)
        return module
