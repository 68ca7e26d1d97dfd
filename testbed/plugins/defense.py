"""The points at which a defense can act, in order. A stage subclasses one or more of them."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt
from torch import Tensor

from testbed.data.dataset import Rows, Schema
from testbed.models.base import Model
from testbed.models.layout import Layout
from testbed.plugins.context import Client, Context, Penalty
from testbed.plugins.updates import Packet, Updates
from testbed.registry import Component
from testbed.training import Training

Shape = tuple[int, ...]


class Defense(Component):
    """One stage of a defense's chain."""

    kind = "defense"
    invariants: ClassVar[Sequence[str]] = ()
    """What a rule or filter promises at its defaults. `testbed check` tests each."""
    default_rule: ClassVar[str | None] = None
    """The aggregator for a chain with this stage that names none, if not `fedavg`."""

    def brings(self) -> Sequence[Defense]:
        """Stages that this one needs or consists of. Each is added unless the chain names it."""
        return []

    def within(self, chain: Sequence[Defense]) -> Self:
        """Before training, adapt to the whole chain, or raise `InputError` if it makes no sense."""
        return self

    def fewest_clients(self, f: int) -> int:
        """The stage's precondition: how many updates it needs when `f` may be hostile."""
        return 1

    def objection(self, clients: int, f: int) -> str | None:
        """Why the stage cannot take so many updates, if it cannot."""
        if (needed := self.fewest_clients(f)) > clients:
            return f"needs at least {needed} clients a round, and there are {clients}"
        return None


class Robust(Defense):
    """Mix this into a stage that assumes a number of attackers, and read `updates.f`."""

    f: NonNegativeInt | None = None
    """How many of a round's updates to assume hostile. By default, as many as are expected."""

    def fewest_clients(self, f: int) -> int:
        return 2 * f + 1


class Adapter(Defense):
    """Changes the scenario's model or training, for this chain's runs."""

    def adapt_model(self, model: Model) -> Model:
        return model

    def adapt_training(self, training: Training) -> Training:
        return training


class Exchange(Defense):
    """Before training, every client sends a summary, and gets back the merged one."""

    summary_name: ClassVar[str]

    @abstractmethod
    def summary_shape(self, schema: Schema, layout: Layout) -> Shape: ...

    @abstractmethod
    def summarise(self, client: Client) -> Tensor: ...

    @abstractmethod
    def merge(self, summaries: Tensor, context: Context) -> Tensor:
        """Map (clients, *shape) to one tensor of that shape, which arrives as `client.merged`."""


class Broadcaster(Defense):
    """Has the server send a tensor with each round's model. It arrives as `context.broadcast`."""

    @abstractmethod
    def broadcast_shape(self, schema: Schema, layout: Layout) -> Shape: ...

    @abstractmethod
    def broadcast(self, context: Context) -> Tensor: ...


class Dispatcher(Defense):
    """Has the server send each client weights of its own. A chain has at most one."""

    @abstractmethod
    def dispatch(self, model: Tensor, client: int, context: Context) -> Tensor:
        """The client's update will be measured from these, and it is scored with them."""


class Personaliser(Defense):
    """Has each client keep a model, and the server hold something else, to which updates, codecs
    and rules then apply. A chain has at most one. Here `layout` is the whole model's."""

    @abstractmethod
    def shared_layout(self, layout: Layout) -> Layout:
        """Of what the server holds. It must end in tensors shaped like the classifier's."""

    @abstractmethod
    def initial(self, untrained: Tensor, layout: Layout) -> Tensor:
        """What the server holds at first."""

    @abstractmethod
    def personalise(self, own: Tensor, shared: Tensor, layout: Layout) -> Tensor:
        """A client's model, from the one that it last trained and from what the server sent."""

    @abstractmethod
    def share(self, trained: Tensor, client: Client, layout: Layout) -> Tensor:
        """What the client would have the server hold."""


class Augmenter(Defense):
    """Gives a client more rows to train on in a round."""

    @abstractmethod
    def augment(self, client: Client) -> Rows:
        """The rows to add."""


class Calibrator(Defense):
    """Shifts the logits under the cross-entropy. Unlike a loss or a penalty, it costs no time."""

    @abstractmethod
    def offsets(self, client: Client) -> Tensor:
        """(classes,): what to add in this round's training."""


class Loss(Defense):
    """Takes the place of the cross-entropy in local training. A chain has at most one."""

    extra_weights: ClassVar[Sequence[float]] = ()
    """Initial values of more weights to train and aggregate. They are `batch.layers[-3]`."""

    @abstractmethod
    def loss(self, client: Client) -> Penalty:
        """For this round, the function that gives a batch's loss."""


class Objective(Defense):
    """Adds to the loss of local training."""

    @abstractmethod
    def penalty(self, client: Client) -> Penalty | None:
        """For this round, the function that gives the term to add to a batch's loss."""

    def remember(self, trained: Tensor, client: Client) -> None:
        """After training, put in the memory whatever later rounds need."""


class Reporter(Defense):
    """Has each client send a tensor beside its update. It arrives in `updates.reports`."""

    @abstractmethod
    def report_shape(self, schema: Schema, layout: Layout) -> Shape: ...

    @abstractmethod
    def report(self, trained: Tensor, client: Client) -> Tensor:
        """`trained` is the client's weights after this round's training."""


class Adjuster(Defense):
    """Changes an update on the client, before it is compressed."""

    @abstractmethod
    def adjust(self, update: Tensor, client: Client) -> Tensor: ...


class Feedback(Defense):
    """Decides what the chain's codecs are applied to. A chain has at most one."""

    @abstractmethod
    def feed(
        self, update: Tensor, compress: Callable[[Tensor], Packet], context: Context
    ) -> Packet: ...


class Codec(Defense):
    """Shrinks an update on the client."""

    @abstractmethod
    def encode(self, packet: Packet, context: Context) -> Packet: ...

    def enforce(self, packet: Packet, context: Context) -> None:
        """On the server, raise `MalformedPayload` if a packet exceeds this codec's budget."""

    def agreed(self, layout: Layout, context: Context) -> NDArray[np.bool_] | None:
        """The only coordinates that may travel, if both ends can tell. They need no indices."""
        return None


class Filter(Defense):
    """Changes or drops updates before they are aggregated."""

    @abstractmethod
    def filter(self, updates: Updates) -> Updates: ...

    def passes(self, clients: int) -> int:
        """How many updates come out if none is turned away."""
        return clients


class Aggregator(Defense):
    """Turns a round's updates into one. A chain has exactly one."""

    @abstractmethod
    def aggregate(self, updates: Updates) -> Tensor: ...

    def kappa(self, clients: int, f: int) -> float | None:
        """Promise (f, kappa)-robustness: the squared distance from the honest mean is at most
        kappa times the honest updates' total variance, whatever `f` others send."""
        return None


class Wrapper(Defense):
    """Decides what the chain's aggregator is applied to. A chain has at most one."""

    @abstractmethod
    def wrap(self, rule: Aggregator, updates: Updates) -> Tensor: ...


class ServerStep(Defense):
    """Has the last word on how the model moves."""

    @abstractmethod
    def step(self, change: Tensor, updates: Updates) -> Tensor:
        """`change` is what will be added to the model, and `updates` are those the filters kept."""


class Deployer(Defense):
    """Makes the model that is scored from the one that is trained. A chain has at most one."""

    @abstractmethod
    def deploy(self, weights: Tensor, shared: Tensor, context: Context) -> Tensor:
        """`weights` are a whole model, and `shared` is what the server holds."""


def works_alone(stage: Defense) -> bool:
    """Whether it is a rule or a filter that asks nothing of the clients."""
    parts = [stage, *stage.brings()]
    asking = Reporter | Exchange | Broadcaster | Dispatcher
    reads_clients = any(isinstance(part, asking) for part in parts)
    return isinstance(stage, Aggregator | Filter) and not reads_clients


POINTS: list[type[Defense]] = [
    *(Adapter, Exchange, Broadcaster, Dispatcher),
    *(Personaliser, Augmenter, Calibrator, Loss, Objective, Reporter, Adjuster, Feedback, Codec),
    *(Filter, Wrapper, Aggregator, ServerStep, Deployer),
]
