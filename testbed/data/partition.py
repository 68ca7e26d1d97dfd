"""Ways to share the training rows among clients."""

from abc import abstractmethod
from collections import deque
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from testbed.data.dataset import Dataset
from testbed.errors import InputError
from testbed.registry import Component

Indices = NDArray[np.int64]


class Partition(Component):
    kind = "partition"
    uses_sites: ClassVar[bool] = False
    """Whether it reads `Dataset.sites`. Each site then keeps its copy of a shared row."""

    @property
    def site_column(self) -> str | None:
        """A column that the loader should turn into `Dataset.sites`."""
        return None

    def default_clients(self, data: Dataset) -> int:
        return 10

    @abstractmethod
    def owners(self, data: Dataset, clients: int, rng: np.random.Generator) -> Indices:
        """The client that each training row goes to."""

    def shards(self, data: Dataset, clients: int, rng: np.random.Generator) -> list[Indices]:
        """Each client's rows. A client that drew none takes one from the largest."""
        if clients > len(data.train):
            raise InputError(
                f"{clients} clients cannot share {len(data.train)} training rows. "
                "Lower federation.clients."
            )
        owners = self.owners(data, clients, rng)
        sizes = np.bincount(owners, minlength=clients)
        shards = np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes)[:-1])
        for empty in np.flatnonzero(sizes == 0):
            donor = sizes.argmax()
            gift = [rng.integers(sizes[donor])]
            shards[empty], shards[donor] = shards[donor][gift], np.delete(shards[donor], gift)
            sizes[donor] -= 1
        return shards


class IID(Partition, name="iid"):
    """Equal shares, drawn uniformly."""

    def owners(self, data: Dataset, clients: int, rng: np.random.Generator) -> Indices:
        return rng.permutation(len(data.train)) % clients


class Dirichlet(Partition, name="dirichlet"):
    """Each class is shared out in proportions drawn from Dirichlet(alpha)."""

    alpha: PositiveFloat = 0.5

    def owners(self, data: Dataset, clients: int, rng: np.random.Generator) -> Indices:
        owners = np.empty(len(data.train), np.int64)
        for label in range(len(data.schema.classes)):
            rows = np.flatnonzero(data.train.labels == label)
            owners[rows] = _deal(len(rows), clients, self.alpha, rng)
        return owners


class KClasses(Partition, name="k_classes"):
    """Each client holds `k` classes, and each class is shared evenly among its holders."""

    k: PositiveInt = 2

    def owners(self, data: Dataset, clients: int, rng: np.random.Generator) -> Indices:
        counts = np.array(data.schema.train_counts)
        present = rng.permutation(np.flatnonzero(counts)).tolist()
        if not self.k <= len(present) <= self.k * clients:
            raise InputError(
                f"{clients} clients with {self.k} classes each do not fit the data's "
                f"{len(present)} classes. Change k or federation.clients."
            )
        # Classes are dealt out in turn. One leaves the deal once it has a holder for each row.
        holders: dict[int, list[int]] = {label: [] for label in present}
        deck = deque(present)
        for client in rng.permutation(clients).tolist():
            for label in [deck.popleft() for _ in range(min(self.k, len(deck)))]:
                holders[label].append(client)
                if len(holders[label]) < counts[label]:
                    deck.append(label)
        owners = np.empty(len(data.train), np.int64)
        for label, own in holders.items():
            rows = rng.permutation(np.flatnonzero(data.train.labels == label))
            owners[rows] = np.array(own)[np.arange(len(rows)) % len(own)]
        return owners


class Quantity(Partition, name="quantity"):
    """The same mix of classes everywhere, in amounts drawn from Dirichlet(alpha)."""

    alpha: PositiveFloat = 0.5

    def owners(self, data: Dataset, clients: int, rng: np.random.Generator) -> Indices:
        return _deal(len(data.train), clients, self.alpha, rng)


class ByFile(Partition, name="by_file"):
    """Each file is a site. With fewer clients than sites, whole sites are pooled evenly."""

    uses_sites = True

    def default_clients(self, data: Dataset) -> int:
        return int(data.sites.max()) + 1

    def owners(self, data: Dataset, clients: int, rng: np.random.Generator) -> Indices:
        sizes = np.bincount(data.sites)
        if clients > len(sizes) or len(sizes) == 1:
            raise InputError(
                f"{self} finds {len(sizes)} site(s) among the training rows: too few for "
                f"{max(clients, 2)} clients. Without federation.clients, each site is one."
            )
        if clients == len(sizes):
            return data.sites
        loads, owner = np.zeros(clients, np.int64), np.empty(len(sizes), np.int64)
        for site in np.argsort(-sizes, kind="stable"):
            owner[site] = loads.argmin()
            loads[owner[site]] += sizes[site]
        return owner[data.sites]


class ByColumn(ByFile, name="by_column"):
    """Each value of a column is a site. The model does not see that column."""

    column: str

    @property
    def site_column(self) -> str:
        return self.column


def _deal(rows: int, clients: int, alpha: float, rng: np.random.Generator) -> Indices:
    cuts = np.cumsum(rng.dirichlet(np.full(clients, alpha)))[:-1] * rows
    return np.searchsorted(cuts, rng.permutation(rows) + 0.5)
