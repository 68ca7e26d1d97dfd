"""SGD with momentum, or Adam, for a stack whose top keeps getting shorter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from testbed.training import Training


class Optimiser:
    """Before each `step`, scale `sums` by `keep` and add the gradients to them.

    Adam calls torch's private fused kernel: through the public `torch.optim.adam.adam`, a step of
    one model takes 2.4 times as long.
    """

    def __init__(self, training: Training, weights: list[Tensor]) -> None:
        self._rate, self._adam = training.learning_rate, training.optimizer == "adam"
        self.keep = 0.0 if self._adam else training.momentum
        self._steps = weights[0].new_zeros((), dtype=torch.float32)
        self.weights = weights
        self.sums = list(map(torch.zeros_like, weights))
        self._moments = [list(map(torch.zeros_like, weights)) for _ in range(2 * self._adam)]

    def narrow(self, weights: list[Tensor]) -> None:
        """Go on with these, which are the first part of the earlier ones."""

        def top(state: Sequence[Tensor]) -> list[Tensor]:
            pairs = zip(state, weights, strict=True)
            return [old if old.shape == new.shape else old[: len(new)] for old, new in pairs]

        self.weights, self.sums = weights, top(self.sums)
        self._moments = list(map(top, self._moments))

    def step(self) -> None:
        if not self._adam:
            for weights, velocity in zip(self.weights, self.sums, strict=True):
                weights.add_(velocity, alpha=-self._rate)
            return
        self._steps += 1
        first, second = self._moments
        torch._fused_adam_(
            *(self.weights, self.sums, first, second, [], [self._steps] * len(first)),
            lr=self._rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )
