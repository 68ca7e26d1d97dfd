"""Local training of many small models as one stacked tensor.

Alone, such a model spends its time in Python. Stacked, one step's overhead is shared by all.

The bits that come out for a job must not depend on which jobs it is stacked with. So batches and
layers are padded to whole cache lines: a matrix product's rounding depends on how its operands are
aligned, and a fused optimiser rounds a tensor's tail differently from its body.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from testbed.data.dataset import Rows
from testbed.federation.faults import still_going
from testbed.federation.jobs import PADDING, Job
from testbed.federation.losses import Losses, Wanted
from testbed.federation.optimiser import Optimiser
from testbed.models.network import Network, Stack, seeded
from testbed.training import Training

_DEEPEST_STACK = 36  # deeper ones gain nothing


def train(network: Network, training: Training, jobs: Sequence[Job]) -> list[Tensor]:
    """Each job's update: its weights after training, minus those that it began with."""
    deepest = _DEEPEST_STACK if network.stackable else 1
    by_width = defaultdict(list)
    for number in sorted(range(len(jobs)), key=lambda number: -len(jobs[number].batches)):
        by_width[jobs[number].batches.shape[1]].append(number)
    updates: dict[int, Tensor] = {}
    for numbers in by_width.values():
        for stack in np.array_split(numbers, ceil(len(numbers) / deepest)):
            # Only models that train alone draw any numbers.
            with seeded(jobs[stack[0]].seed, training.device):
                trained = _train_stack(network, training, [jobs[number] for number in stack])
            updates.update(zip(stack, trained, strict=True))
    return [updates[number] for number in range(len(jobs))]


@contextmanager
def single_threaded() -> Iterator[None]:
    """Sums that are split across threads round differently, and workers fill the cores anyway."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def use_one_thread() -> None:
    """The same for good, in a worker's own process."""
    torch.set_num_threads(1)
    threadpool_limits(1)


@torch.no_grad()
def _train_stack(network: Network, training: Training, jobs: list[Job]) -> Tensor:
    """`jobs` come longest first, so those that finish early drop off the end of the stack."""
    device, start = training.device, torch.stack([job.weights for job in jobs])
    stack = network.stack(start.to(device), training=True)
    stack.set_step_count(jobs[0].prior_step_count)
    features, labels, batches = (part.to(device) for part in _pool(jobs))
    features, targets = stack.readable(features), labels[batches].unsqueeze(2)
    optimiser, done = Optimiser(training, stack.narrow(len(jobs))), 0
    for depth in range(len(jobs), 0, -1):
        if (until := len(jobs[depth - 1].batches)) == done:
            continue
        optimiser.narrow(stack.narrow(depth))
        losses = Losses(network, stack, optimiser, jobs[:depth])
        projected = {place: job for place, job in enumerate(jobs[:depth]) if job.projections}
        schedule = losses.schedule(targets[done:until, :depth])
        for batch, wanted in zip(batches[done:until, :depth], schedule, strict=True):
            if not network.stackable:  # padding would count in BatchNorm's statistics
                size = jobs[0].sizes[done]
                batch, wanted = batch[:, :size], Wanted(*(part[..., :size] for part in wanted))
            losses.add_gradients(done, torch.embedding(features, batch), wanted)
            optimiser.step()
            done += 1
            still_going()
            for place, job in projected.items():
                _project(network, stack, place, job, done)
    return stack.weights().cpu().sub_(start)


def _project(network: Network, stack: Stack, place: int, job: Job, steps: int) -> None:
    for projection in job.projections:
        if steps % projection.every == 0 or steps == len(job.batches):
            layers = stack.layers(place)
            update = torch.cat([layer.flatten() for layer in layers]).cpu().sub_(job.weights)
            weights = job.weights + projection.apply(update)
            for layer, values in zip(layers, network.layout.split(weights), strict=True):
                layer.copy_(values)


def _pool(jobs: list[Job]) -> tuple[Tensor, Tensor, Tensor]:
    """Put the jobs' distinct rows in one table after a padding row, and index batches into it."""
    first = jobs[0]
    tables = [Rows(np.zeros_like(first.rows.features[:1]), np.array([PADDING]))]
    offsets: dict[Rows, int] = {}
    batches = np.zeros((len(first.batches), len(jobs), first.batches.shape[1]), np.int32)
    for position, job in enumerate(jobs):
        if job.rows not in offsets:
            offsets[job.rows] = sum(map(len, tables))
            tables.append(job.rows)
        shifted = np.where(job.batches == PADDING, 0, job.batches + offsets[job.rows])
        batches[: len(shifted), position] = shifted
    features = np.concatenate([table.features for table in tables])
    labels = np.concatenate([table.labels for table in tables])
    return torch.from_numpy(features), torch.from_numpy(labels), torch.from_numpy(batches)
