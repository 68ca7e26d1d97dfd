from torch import Tensor

from testbed import Aggregator, Updates

LINEAR = ("order", "translation", "scale", "negation", "rotation")


class FedAvg(Aggregator, name="fedavg"):
    """The mean, weighted by the example counts that clients claim. It trusts those claims."""

    citation = "McMahan, Moore, Ramage, Hampson and Aguera y Arcas, AISTATS 2017"
    invariants = LINEAR

    def aggregate(self, updates: Updates) -> Tensor:
        shares = updates.weights / updates.weights.sum()
        return shares.to(updates.matrix.dtype) @ updates.matrix


class Mean(Aggregator, name="mean"):
    """The unweighted mean.

    Robust rules ignore example counts too, so this tells the cost of that from the cost of a rule.
    """

    invariants = LINEAR

    def aggregate(self, updates: Updates) -> Tensor:
        return updates.matrix.mean(dim=0)
