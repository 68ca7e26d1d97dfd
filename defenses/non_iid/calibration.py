"""Shift the logits in training, so that a client does not learn its own class shares."""

from pydantic import NonNegativeFloat
from torch import Tensor

from testbed import Calibrator, Client

from ..classwise import class_counts

_FLOOR = 1e-8  # for the count of a class that the client lacks


class LogitAdjust(Calibrator, name="logit_adjust"):
    """Train on logits + tau ln(the client's count of the class + 1). Predict from raw logits."""

    citation = "Menon, Jayasumana, Rawat, Jain, Veit and Kumar, ICLR 2021"

    tau: NonNegativeFloat = 1.0
    """At 1 every class is treated as equally common, and at 0 this is FedAvg."""

    def offsets(self, client: Client) -> Tensor:
        return self.tau * class_counts(client).log1p()


class FedLC(Calibrator, name="fedlc"):
    """Train on logits - tau / (the client's count of the class)^(1/4). Predict from raw logits.

    A class that the client lacks counts as 1e-8 rows, and so all but drops out of its loss.
    """

    citation = "Zhang et al., ICML 2022"

    tau: NonNegativeFloat = 1.0
    """At 0 this is FedAvg."""

    def offsets(self, client: Client) -> Tensor:
        return -self.tau * class_counts(client).clamp(min=_FLOOR) ** -0.25
