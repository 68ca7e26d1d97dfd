from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from testbed import Aggregator, Defense, Layout, Updates, Wrapper

from .reports import CITATION, ClassCounts


class ClassAware(Wrapper, name="class_aware"):
    """Aggregate each class's classifier row over only the clients that report holding the class.

    FedCEP's CAA. The encoder goes through the chain's rule as usual. A row with no holder stays
    put. One with too few for the rule's `f` gets the largest `f` that fits, or else their mean.
    """

    citation = CITATION

    weights: Literal["equal", "counts"] = "equal"
    """How a weighted rule weighs holders: `equal`, or by `counts`, which lets a liar own a row."""

    def brings(self) -> Sequence[Defense]:
        return [ClassCounts()]

    def wrap(self, rule: Aggregator, updates: Updates) -> Tensor:
        layout, change = updates.layout, torch.zeros_like(updates.matrix[0])
        encoder = Layout(layout.shapes[:-2], layout.buffers)
        if encoder.size:
            change[layout.encoder] = rule.aggregate(
                _part(updates, "encoder", layout.encoder, encoder)
            )
        all_counts = updates.reports[ClassCounts.name].T.double()
        for label, (row, counts) in enumerate(zip(layout.class_rows, all_counts, strict=True)):
            part = _part(updates, f"class {label}", row, Layout(((len(row),),)))
            weights = counts if self.weights == "counts" else torch.ones_like(counts)
            if len(holders := part.replace(weights=weights).off_the_record()[counts > 0]):
                change[row] = _among_few(rule, holders).to(change.dtype)
        return change


def _part(updates: Updates, name: str, columns: slice | Tensor, layout: Layout) -> Updates:
    """Some coordinates as a model of their own, with a memory of its own for the rule."""
    return updates.replace(
        matrix=updates.matrix[:, columns],
        model=updates.model[columns],
        layout=layout,
        memory=updates.memory.setdefault(name, {}),
    )


def _among_few(rule: Aggregator, holders: Updates) -> Tensor:
    for f in range(holders.f, -1, -1):
        if not rule.objection(len(holders), f):
            return rule.aggregate(holders.replace(f=f))
    return holders.matrix.mean(dim=0)
