"""What a stack of models minimises: cross-entropy for all at once, and each job's own terms.

The cross-entropy's gradient is written out. Only the terms go through autograd, and on the CPU,
where the plugins keep their tensors.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from testbed.federation.jobs import PADDING, Job
from testbed.federation.optimiser import Optimiser
from testbed.models.network import Network, Output, Stack
from testbed.plugins.context import Batch

Addition = tuple[Tensor, Tensor | None]
"""A sum, and the gradient to add to it, if there is one."""


class Wanted(NamedTuple):
    """One step's targets, each (stack, 1, rows)."""

    labels: Tensor
    shares: Tensor
    """Each row's weight in the cross-entropy. Padding has none."""
    minus_ones: Tensor


class Losses:
    """For the jobs that are still training, which are the top of the stack."""

    def __init__(
        self, network: Network, stack: Stack, optimiser: Optimiser, jobs: Sequence[Job]
    ) -> None:
        self._stack, self._optimiser = stack, optimiser
        self._own = {place: job for place, job in enumerate(jobs) if job.terms}
        classes, self._width = network.layout.classifier
        self._offsets = None
        if any(job.offsets is not None for job in jobs):
            offsets = [torch.zeros(classes) if job.offsets is None else job.offsets for job in jobs]
            self._offsets = torch.stack(offsets).unsqueeze(-1).to(optimiser.weights[0].device)

    def schedule(self, labels: Tensor) -> Iterator[Wanted]:
        """From (steps, stack, 1, rows)."""
        real = labels != PADDING
        shares = real / real.sum(dim=-1, keepdim=True)
        for place, job in self._own.items():
            if job.loss:
                shares[:, place] = 0
        minus_ones = torch.full_like(shares[0], -1)
        return (Wanted(*step, minus_ones) for step in zip(labels.clamp(min=0), shares, strict=True))

    def add_gradients(self, step: int, inputs: Tensor, wanted: Wanted) -> None:
        """To the optimiser's sums."""
        output = self._stack(inputs)
        logits = output.logits if self._offsets is None else output.logits + self._offsets
        of_logits = logits.softmax(dim=1).scatter_add_(1, wanted.labels, wanted.minus_ones)
        of_logits *= wanted.shares
        of_features, of_layers = None, list[Addition]()
        if self._own:
            of_features = torch.zeros_like(output.features)
            of_layers = self._add_terms(step, output, wanted.labels, Output(of_features, of_logits))
        self._stack.backward(of_logits, of_features, self._optimiser.sums, self._optimiser.keep)
        _add(of_layers)

    @torch.enable_grad()
    def _add_terms(
        self, step: int, output: Output, labels: Tensor, gradients: Output
    ) -> list[Addition]:
        """Each term sees one model, without the padding. Their gradients at the output are added
        to `gradients`. Those of the layers are returned, to be added once the sums are scaled."""
        lent: list[tuple[Tensor, Tensor]] = []

        def lend(tensor: Tensor, total: Tensor) -> Tensor:
            leaf = tensor if tensor.requires_grad else tensor.detach().cpu().requires_grad_()
            lent.append((leaf, total))
            return leaf.cpu()

        def layers(place: int) -> list[Tensor]:
            return list(map(lend, *self._layers[place]))

        features = lend(output.features[:, : self._width], gradients.features[:, : self._width])
        logits = lend(output.logits, gradients.logits)
        models = list(zip(features.mT, logits.mT, labels[:, 0].cpu(), strict=True))
        terms = []
        for place, job in self._own.items():
            own, size = list(models[place]), job.sizes[step]
            own = own if size == labels.shape[-1] else [part[:size] for part in own]
            positions = torch.from_numpy(job.batches[step, :size].astype(int))
            batch = Batch(own[0], own[1], own[2], positions, partial(layers, place))
            terms += [term(batch) for term in job.terms]
        if not (terms := [term for term in terms if torch.is_tensor(term) and term.requires_grad]):
            return []
        leaves, totals = zip(*lent, strict=True)
        found = torch.autograd.grad(terms, leaves, allow_unused=True, retain_graph=True)
        pairs: list[Addition] = [
            (total, None if gradient is None else gradient.to(total.device))
            for total, gradient in zip(totals, found, strict=True)
        ]
        # A module's output hangs on its layers, whose gradients then include the output's.
        if not (output.logits.requires_grad and pairs[2:]):
            _add(pairs[:2])
        return pairs[2:]

    @cached_property
    def _layers(self) -> list[tuple[Sequence[Tensor], Sequence[Tensor]]]:
        """For each model, its trained tensors and their sums."""
        weights, sums = map(self._stack.parts, (self._optimiser.weights, self._optimiser.sums))
        return list(zip(weights, sums, strict=True))


def _add(additions: Sequence[Addition]) -> None:
    for total, gradient in additions:
        if gradient is not None:
            total += gradient
