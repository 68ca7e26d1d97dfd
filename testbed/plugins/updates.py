"""The forms that an update takes on its way from a client into the global model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Rows, Schema
from testbed.errors import NeedsARun
from testbed.models.layout import Layout
from testbed.models.network import Output
from testbed.plugins.context import Memory
from testbed.randomness import generator


@dataclass(frozen=True)
class Claims:
    """What a client says about itself beside its update. The server can verify none of it."""

    examples: float
    reports: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Packet:
    """One update as codecs leave it, ready to be serialised.

    `kept` marks the coordinates that travel (all of them, if None), and `values` holds theirs:
    float32, or whole levels of 16 bits at most, which are multiplied by their layer's `scales`.
    """

    layout: Layout
    values: NDArray[Any]
    kept: NDArray[np.bool_] | None = None
    scales: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        kept, size = self.kept, self.layout.size
        if kept is not None and (kept.dtype != bool or kept.shape != (size,)):
            raise TypeError("a packet's `kept` must be a boolean mask over the whole update")
        if self.values.shape != (size if kept is None else np.count_nonzero(kept),):
            raise TypeError("a packet must have one value for each coordinate that it keeps")
        if self.scales is not None and (
            self.values.dtype.kind not in "iu" or self.scales.shape != (len(self.layout.shapes),)
        ):
            raise TypeError("a packet with `scales` must have one a layer, and integer values")

    @property
    def counts(self) -> list[int]:
        """How many of `values` belong to each layer."""
        if self.kept is None:
            return self.layout.sizes
        return [int(np.count_nonzero(self.kept[layer])) for layer in self.layout.layers]

    def real_values(self) -> NDArray[np.float32]:
        if self.scales is None:
            return self.values
        with np.errstate(all="ignore"):  # the server sets aside whatever is not finite
            return self.values.astype(np.float32) * np.repeat(self.scales, self.counts)

    def by_layer(self, values: NDArray[Any]) -> list[NDArray[Any]]:
        """Split something that has an entry for each of `self.values`."""
        return np.split(values, np.cumsum(self.counts)[:-1])

    def keep(self, chosen: NDArray[np.bool_]) -> Self:
        """Only the `chosen` of its values."""
        if (kept := chosen).dtype != bool:
            raise TypeError("`keep` takes a boolean mask over the packet's values")
        if self.kept is not None:
            kept = self.kept.copy()
            kept[self.kept] = chosen
        return self.replace(values=self.values[chosen], kept=kept)

    def dense(self) -> NDArray[np.float32]:
        """The update that the server will see."""
        if self.kept is None:
            return self.real_values()
        update = np.zeros(self.layout.size, np.float32)
        update[self.kept] = self.real_values()
        return update

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)


class Workbench(Protocol):
    """What a server with data of its own can do."""

    @property
    def rows(self) -> Rows:
        """All training rows. A real server would hold only a small sample of them."""

    @property
    def schema(self) -> Schema: ...

    def train(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        """The update from training the global model for as many steps as an average client."""

    def infer(self, weights: Tensor, inputs: NDArray[np.float32]) -> Output: ...


def _unrecorded(clients: list[int]) -> None:
    pass


@dataclass(frozen=True)
class Updates:
    """A round's updates as a defense sees them: finite, and in order of client id."""

    matrix: Tensor
    """(n, d): each row is a client's weights minus the global ones."""
    weights: Tensor
    """(n,): the claimed example counts, all positive."""
    clients: Tensor
    """(n,): the senders' ids."""
    reports: dict[str, Tensor]
    """Side reports by name, each (n, ...)."""
    model: Tensor
    """(d,): the global weights."""
    layout: Layout
    rng: np.random.Generator
    f: int = 0
    """How many attackers to assume."""
    round: int = 1
    rounds: int = 1
    population: int = 0
    """How many clients the federation has, in this round or not."""
    memory: Memory = field(default_factory=dict)
    """Whatever this stage left here in earlier rounds."""
    rehearsal: bool = False
    """Whether an attacker is only trying the defense out. Work for later rounds is then wasted."""
    _server: Workbench | None = None
    _record: Callable[[list[int]], object] = _unrecorded
    """Told the ids of the clients that a rule turns away."""

    @classmethod
    def bare(cls, matrix: Tensor) -> Self:
        """Updates from outside a run, with equal weights and no model behind them."""
        return cls(
            matrix=matrix,
            weights=torch.ones(len(matrix), dtype=torch.float64),
            clients=torch.arange(len(matrix)),
            reports={},
            model=torch.zeros_like(matrix[0]),
            layout=Layout(((matrix.shape[1],),)),
            population=len(matrix),
            rng=generator(0, "defense"),
        )

    @property
    def server(self) -> Workbench:
        if self._server is None:
            raise NeedsARun("the server's rows or the network")
        return self._server

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: Tensor) -> Self:
        """The updates of some clients, chosen by a mask or by positions."""
        return self.replace(
            matrix=self.matrix[rows],
            weights=self.weights[rows],
            clients=self.clients[rows],
            reports={name: report[rows] for name, report in self.reports.items()},
        )

    def select(self, rows: Tensor) -> Self:
        """The same, putting on record that the others were turned away."""
        kept = self[rows]
        self._record(sorted(set(self.clients.tolist()) - set(kept.clients.tolist())))
        return kept

    def weighted_mean(self, trust: Tensor) -> Tensor:
        """Zero with no trust at all. Under a tenth of an equal share counts as turned away."""
        shares = (trust.double() / trust.double().sum()).nan_to_num()
        self._record(self.clients[shares < 0.1 / len(self)].tolist())
        return (shares @ self.matrix.double()).to(self.matrix.dtype)

    def merged(self, groups: Sequence[Tensor]) -> Self:
        """One mean update for each group of positions, under the id of the group's first.

        A client is on record as turned away once every group that it is in has been.
        """
        clients, belongs = self.clients.numpy(), np.zeros((len(groups), len(self)))
        members = {}
        for row, group in zip(belongs, map(np.asarray, groups), strict=True):
            row[group], members[int(clients[group[0]])] = 1, clients[group].tolist()
        shares = torch.from_numpy(belongs / belongs.sum(axis=1, keepdims=True))

        def record(ids: list[int]) -> None:
            for group in ids:
                members.pop(group, None)
            self._record(sorted(set(self.clients.tolist()).difference(*members.values())))

        return self.replace(
            matrix=shares.to(self.matrix.dtype) @ self.matrix,
            weights=torch.from_numpy(belongs @ self.weights.numpy()),
            clients=torch.tensor(list(members)),
            reports={},
            _record=record,
        )

    def off_the_record(self) -> Self:
        return self.replace(_record=_unrecorded)

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)
