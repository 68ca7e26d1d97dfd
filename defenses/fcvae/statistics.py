"""Per-class statistics, as one (classes, 1 + 2 x dimensions) table: count, means, variances."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Statistics(NamedTuple):
    counts: Tensor
    """(..., classes, 1)"""
    means: Tensor
    variances: Tensor

    @classmethod
    def of(cls, values: Tensor, labels: Tensor, classes: int) -> Self:
        """A class with no rows has zeros."""
        members, values = torch.eye(classes, dtype=torch.float64)[:, labels], values.double()
        counts = members.sum(dim=1, keepdim=True)
        means = members @ values / counts.clamp(min=1)
        return cls(counts, means, members @ (values - means[labels]) ** 2 / counts.clamp(min=1))

    @classmethod
    def from_table(cls, table: Tensor) -> Self:
        dimensions = table.shape[-1] // 2
        counts, means, variances = table.split([1, dimensions, dimensions], dim=-1)
        return cls(counts.clamp(min=0), means, variances.clamp(min=0))

    def table(self) -> Tensor:
        return torch.cat(self, dim=-1)

    def pooled(self) -> Self:
        """From (clients, classes, ...): the largest count, and the moments of all rows together."""
        counts, means, variances = (part.double() for part in self)
        shares = (counts / counts.sum(dim=0)).nan_to_num()
        mean = (shares * means).sum(dim=0)
        variance = (shares * (variances + (means - mean) ** 2)).sum(dim=0)
        largest = counts.amax(dim=0) if len(counts) else counts.sum(dim=0)
        return type(self)(largest, mean, variance)
