"""How clients train."""

import re
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from testbed.errors import InputError
from testbed.settings import Settings


class Training(Settings):
    rounds: PositiveInt = Field(default=50, le=100_000)
    epochs: PositiveInt = Field(default=1, le=1000)
    batch_size: PositiveInt = 64
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: PositiveFloat | None = Field(default=None, le=1e30)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's. Adam keeps its usual betas."""
    device: str = "cpu"
    """Where clients train. The server's side stays on the CPU."""

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, device: str) -> str:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", device):
            raise InputError(f"should be cpu, cuda or cuda:NUMBER; found {device!r}.")
        return device

    @property
    def learning_rate(self) -> float:
        return self.lr or {"sgd": 0.05, "adam": 0.001}[self.optimizer]

    @property
    def scored_rounds(self) -> int:
        """Scores are the mean of this many final rounds."""
        return min(5, max(1, self.rounds // 5))
