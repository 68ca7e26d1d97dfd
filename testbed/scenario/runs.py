"""The work that a scenario comes to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Dataset
from testbed.data.partition import Indices
from testbed.errors import InputError
from testbed.models.base import Model
from testbed.models.extended import Extended
from testbed.models.layout import Layout
from testbed.models.network import Network
from testbed.plugins.attack import Attack
from testbed.plugins.pipeline import Pipeline
from testbed.randomness import generator
from testbed.scenario.schema import Scenario
from testbed.training import Training


@dataclass(frozen=True, eq=False)
class World:
    """What runs share, to be comparable: rows, initial weights, sampling, batch order."""

    data: Dataset
    shards: list[Indices]
    participants: int
    model: Model
    network: Network
    training: Training
    seed: int
    dropout: float = 0.0
    keeps_every_model: bool = False
    """Whether clean trials keep all their models, to compare with an attack that stops."""

    @property
    def layout(self) -> Layout:
        return self.network.layout

    @cached_property
    def initial_weights(self) -> Tensor:
        return self.network.initial_weights(generator(self.seed, "initial weights"))

    @cached_property
    def holdings(self) -> NDArray[np.intp]:
        """(clients, classes): how many rows each holds."""
        labels, classes = self.data.train.labels, len(self.data.schema.classes)
        return np.array([np.bincount(labels[shard], minlength=classes) for shard in self.shards])

    def adapted(self, pipeline: Pipeline) -> Self:
        """With the model and the training that a defense needs. For most, it is this world."""
        model, training = pipeline.adapt(self.model, self.training)
        network, schema = self.network, self.data.schema
        if model != self.model:
            network = model.network(len(schema.inputs), len(schema.classes))
        if pipeline.loss and pipeline.loss.extra_weights:
            network = Extended(network, pipeline.loss.extra_weights)
        stage, layout = pipeline.personaliser, network.layout
        if stage and stage.shared_layout(layout).shapes[-2:] != layout.shapes[-2:]:
            raise InputError(f"{stage.name}'s layout must end like the model's classifier.")
        if network is self.network and training == self.training:
            return self
        return replace(self, model=model, network=network, training=training)


@dataclass(frozen=True, eq=False)
class Trial:
    """One federated training. Runs that differ only in name share one."""

    id: int
    world: World
    attacks: list[Attack]
    attackers: frozenset[int]
    pipeline: Pipeline
    prepared_on_own_rows: bool = False
    """Whether the attacks' `prepare` saw the attackers' rows only."""

    @cached_property
    def layout(self) -> Layout:
        """Of what the server holds, and so of an update."""
        stage = self.pipeline.personaliser
        return stage.shared_layout(self.world.layout) if stage else self.world.layout

    def attacks_in(self, round: int) -> list[Attack]:
        """The links that act in a round. The set-up exchange, round 0, counts with the first."""
        rounds = self.world.training.rounds
        return [attack for attack in self.attacks if max(1, round) in attack.schedule(rounds)]

    def attacks_by(self, client: int, round: int) -> list[Attack]:
        if client not in self.attackers:
            return []
        rank = sorted(self.attackers).index(client)
        return [attack.role(rank, len(self.attackers)) for attack in self.attacks_in(round)]

    @property
    def attacker_share(self) -> float:
        rows = sum(len(self.world.shards[client]) for client in self.attackers)
        return rows / len(self.world.data.train)


@dataclass(frozen=True, eq=False)
class Run:
    """One row of the results."""

    attack: str
    defense: str
    swept: dict[str, Any]
    scenario: Scenario
    """With the swept values in place."""
    trials: list[Trial]
    """One, but for the reference in which each client trains alone."""
    objection: str | None = None
    """Why the defense is inapplicable, if it is. Such a run is not trained."""

    @property
    def trial(self) -> Trial:
        return self.trials[0]

    @property
    def is_reference(self) -> bool:
        return self.defense in self.scenario.references


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    scenario: Scenario
    runs: list[Run]

    @cached_property
    def trials(self) -> list[Trial]:
        """What there is to train."""
        applicable = (run for run in self.runs if not run.objection)
        return list(dict.fromkeys(trial for run in applicable for trial in run.trials))

    @cached_property
    def datasets(self) -> list[Dataset]:
        return list(dict.fromkeys(run.trial.world.data for run in self.runs))
