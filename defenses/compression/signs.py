from collections.abc import Sequence

from pydantic import PositiveFloat
from torch import Tensor

from testbed import Aggregator, Defense, Updates

from ..robust.coordinatewise import median
from .quantise import Quantize


class SignSGD(Aggregator, name="sign_sgd"):
    """Clients send one bit a weight, and each weight moves by `step` the way that most vote.

    Ours: zeros vote at random, a tie stays put, and buffers, which are measurements and take no
    steps, get their median.
    """

    citation = "Bernstein, Zhao, Azizzadenesheli and Anandkumar, ICLR 2019"
    invariants = ("order", "negation")

    step: PositiveFloat = 0.01
    """How far a weight moves in a round."""

    def brings(self) -> Sequence[Defense]:
        return [Quantize(bits=1)]

    def aggregate(self, updates: Updates) -> Tensor:
        change = self.step * updates.matrix.sign().sum(dim=0).sign()
        if size := updates.layout.buffer_size:
            change[:size] = median(updates.matrix[:, :size])
        return change
