"""Turn a scenario into runs, finding everything that is wrong with it before any training."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from testbed.data.dataset import Dataset, Rows, Schema
from testbed.data.load import load
from testbed.errors import InputError, at, explained
from testbed.models.base import Model
from testbed.models.network import Network
from testbed.plugins.attack import Attack, goal_of, knows_at_most, stops_early
from testbed.plugins.pipeline import Pipeline
from testbed.randomness import generator
from testbed.registry import specs
from testbed.scenario.attackers import choose_attackers
from testbed.scenario.memory import refuse_if_too_large, refuse_if_too_many_parameters
from testbed.scenario.outline import Reference
from testbed.scenario.references import reference_worlds
from testbed.scenario.runs import Plan, Run, Trial, World
from testbed.scenario.schema import Scenario
from testbed.scenario.source import Source


class _PreparedAttack(NamedTuple):
    chain: list[Attack]
    attackers: frozenset[int]
    on_own_rows: bool


_NO_ATTACK = _PreparedAttack([], frozenset(), on_own_rows=False)


def plan_of(source: Source, frame: pd.DataFrame | None = None) -> Plan:
    with source.explaining():
        return make_plan(source.name, Scenario.of(source.settings()), frame)


def make_plan(name: str, scenario: Scenario, frame: pd.DataFrame | None = None) -> Plan:
    """`frame`, if given, takes the place of the scenario's data source."""
    variants, planner = list(scenario.variants()), Planner(frame)
    return Plan(name, scenario, [run for variant in variants for run in planner.runs(*variant)])


@contextmanager
def _setting_up() -> Iterator[None]:
    """A plugin that raises before training is bad input."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot be set up.\n{explained(error)}") from error


def _refuse_if_absent(device: str) -> None:
    if device != "cpu" and (torch.device(device).index or 0) >= (gpus := torch.cuda.device_count()):
        raise InputError(f"there is no {device}: torch finds {gpus} GPUs here. Use cpu.")


def _refuse_if_too_knowing(chain: list[Attack], knows: str) -> None:
    for attack in chain:
        if not knows_at_most(type(attack), knows):
            raise InputError(f"{attack.name} knows more than `adversary.knows: {knows}` allows.")


def _pipelines(scenario: Scenario, world: World) -> dict[str, tuple[Pipeline, str | None]]:
    """Each defense, and why it is inapplicable if it is. Clean twins assume attackers too."""
    assumed = ceil(scenario.adversary.expected * world.participants / len(world.shards))
    pipelines = {}
    for label, chain in scenario.defenses.items():
        with at("defenses", label), _setting_up():
            pipeline = Pipeline(chain, assumed)
            pipelines[label] = pipeline, pipeline.objection(world.participants)
    return pipelines


class Planner:
    """Makes each data set, world, prepared attack and trial once, however many runs use it."""

    def __init__(self, frame: pd.DataFrame | None) -> None:
        self._frame = frame
        self._made: dict[Hashable, Any] = {}
        self._ids = count()

    def runs(self, point: dict[str, Any], scenario: Scenario) -> Iterator[Run]:
        with at("training", "device"):
            _refuse_if_absent(scenario.training.device)
        data = self._data(scenario)
        worlds = [self._world(scenario, data, seed) for seed in scenario.seeds]
        pipelines = _pipelines(scenario, worlds[0])
        for attack, chain in scenario.attacks.items():
            with at("attacks", attack):
                _refuse_if_too_knowing(chain, scenario.adversary.knows)
            attacks = {world: self._prepare_attack(attack, scenario, world) for world in worlds}
            for defense, (pipeline, objection) in pipelines.items():
                for world in worlds:
                    with at("defenses", defense):
                        adapted = self._adapted(world, pipeline)
                    trial = self._trial(adapted, attacks[world], pipeline)
                    refuse_if_too_large(trial)
                    yield Run(attack, defense, point, scenario, [trial], objection)
            for reference in [] if chain else scenario.references:
                for world in worlds:
                    yield Run(attack, reference, point, scenario, self._alone(reference, world))

    def _once[Shared](self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        if key not in self._made:
            self._made[key] = make()
        made: Shared = self._made[key]
        return made

    def _data(self, scenario: Scenario) -> Dataset:
        options, partition = scenario.data, scenario.federation.partition
        sites = partition.site_column, partition.uses_sites
        with at("data"):
            data = self._once((repr(options), sites), lambda: load(options, self._frame, *sites))
            if data.obstacle:
                raise InputError(f"{data.name}: {data.obstacle}")
        return data

    def _world(self, scenario: Scenario, data: Dataset, seed: int) -> World:
        federation, model, training = scenario.federation, scenario.model, scenario.training

        keeps = any(stops_early(chain, training.rounds) for chain in scenario.attacks.values())

        def make() -> World:
            clients = federation.clients or federation.partition.default_clients(data)
            participants = federation.per_round or clients
            with at("federation"):
                if participants > clients:
                    raise InputError(f"there are only {clients} clients.", ("per_round",))
                shards = federation.partition.shards(data, clients, generator(seed, "partition"))
            network = self._network(model, data)
            dropout = federation.dropout
            return World(data, shards, participants, model, network, training, seed, dropout, keeps)

        return self._once((data, seed, keeps, repr((federation, model.to_spec(), training))), make)

    def _network(self, model: Model, data: Dataset) -> Network:
        sizes = len(data.schema.inputs), len(data.schema.classes)

        def make() -> Network:
            refuse_if_too_many_parameters(model, *sizes)
            return model.network(*sizes)

        with at("model"), _setting_up():
            return self._once((sizes, repr(model.to_spec())), make)

    def _adapted(self, world: World, pipeline: Pipeline) -> World:
        """Chains that adapt a world alike share the result, and so train in one stack."""
        with _setting_up():
            made = self._once((world, repr(specs(pipeline.chain))), lambda: world.adapted(pipeline))
        if made is world:
            return world
        extra = tuple(pipeline.loss.extra_weights if pipeline.loss else ())
        return self._once((world, extra, repr((made.model.to_spec(), made.training))), lambda: made)

    def _alone(self, reference: Reference, world: World) -> list[Trial]:
        worlds = self._once((reference, world), lambda: reference_worlds(reference, world))
        return [self._trial(alone, _NO_ATTACK, Pipeline([], f=0)) for alone in worlds]

    def _prepare_attack(self, label: str, scenario: Scenario, world: World) -> _PreparedAttack:
        chain, adversary = scenario.attacks[label], scenario.adversary
        if not chain:
            return _NO_ATTACK
        on_own_rows = adversary.knows == "own" and adversary.count > 0
        victims = np.zeros(0, np.intp)
        if adversary.select == "holders":
            with at("attacks", label):
                victims = self._find_victims(chain, world, on_own_rows)
        with at("adversary"):
            attackers = choose_attackers(adversary, world, victims)
        with at("attacks", label):
            prepared, _ = self._prepare(chain, world, attackers if on_own_rows else None)
        if not all(link.schedule(world.training.rounds) for link in prepared):
            cause = f"it would start after the last round, {world.training.rounds}."
            raise InputError(cause, ("attacks", label))
        return _PreparedAttack(prepared, attackers, on_own_rows)

    def _find_victims(
        self, chain: list[Attack], world: World, on_own_rows: bool
    ) -> NDArray[np.intp]:
        """Only a prepared chain names its victim classes, but the attackers are not yet chosen."""
        if not on_own_rows:
            return self._prepare(chain, world, None)[1]
        schema, labels = world.data.schema, world.data.train.labels

        def prepare_on_random_rows() -> NDArray[np.intp]:
            shape = len(labels), len(schema.inputs)
            features = generator(0, "placeholder").uniform(*schema.bounds, size=shape)
            rows = Rows(features.astype(np.float32), np.sort(labels))
            return _prepare_chain(chain, schema, rows, rows)[1]

        return self._once((world.data, "victims", repr(specs(chain))), prepare_on_random_rows)

    def _prepare(
        self, chain: list[Attack], world: World, clients: frozenset[int] | None
    ) -> tuple[list[Attack], NDArray[np.intp]]:
        """Prepare `chain` on the rows of `clients`, or of all. Also return its victim classes."""
        data = world.data

        def make() -> tuple[list[Attack], NDArray[np.intp]]:
            shards = [world.shards[client] for client in sorted(clients or ())]
            rows = data.train[np.concatenate(shards)] if shards else data.train
            return _prepare_chain(chain, data.schema, rows, data.test)

        return self._once((data, clients and (world, clients), repr(specs(chain))), make)

    def _trial(self, world: World, attack: _PreparedAttack, pipeline: Pipeline) -> Trial:
        chain, attackers, on_own_rows = attack
        key = (world, attackers, on_own_rows, repr((specs(chain), specs(pipeline.chain))))
        return self._once(
            key, lambda: Trial(next(self._ids), world, chain, attackers, pipeline, on_own_rows)
        )


def _prepare_chain(
    chain: list[Attack], schema: Schema, train: Rows, test: Rows
) -> tuple[list[Attack], NDArray[np.intp]]:
    with _setting_up():
        prepared = [attack.model_copy().prepare(schema, train.copy()) for attack in chain]
        return prepared, goal_of(prepared, schema, test).victims
