from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from testbed import Codec, Context, Defense, Feedback, InputError, Packet


class ErrorFeedback(Feedback, name="error_feedback"):
    """Keep what the codecs left out, and add it to the next update.

    The residual includes the rounding error, and survives the rounds that a client sits out. It
    cannot recover what an aggregator discards. Stochastic rounding to 2 bits can diverge under it.
    """

    citation = "Stich, Cordonnier and Jaggi, NeurIPS 2018"

    def within(self, chain: Sequence[Defense]) -> Self:
        if not any(isinstance(stage, Codec) for stage in chain):
            raise InputError("error_feedback makes up for a codec, and there is none. Add top_k.")
        return self

    def feed(
        self, update: Tensor, compress: Callable[[Tensor], Packet], context: Context
    ) -> Packet:
        owed = update + context.memory.get("residual", 0)
        packet = compress(owed)
        residual = owed - torch.from_numpy(packet.dense())
        if np.isfinite(residual.numpy()).all():  # one broken round must not break all later ones
            context.memory["residual"] = residual
        return packet


def has_feedback(chain: Sequence[Defense]) -> bool:
    return any(isinstance(stage, Feedback) for stage in chain)


class Unbiasable(Codec):
    """A codec whose unbiased form errs by more than its input, so that a residual would grow."""

    unbiased: bool | None = None
    """By default, unless the chain has error feedback."""

    def within(self, chain: Sequence[Defense]) -> Self:
        if self.unbiased and has_feedback(chain):
            raise InputError(f"an unbiased {self.name} diverges under error feedback. Remove one.")
        return self.replace(unbiased=self.unbiased is not False and not has_feedback(chain))
