"""One client's turn in one trial: everything on its side of a round but the training itself."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Rows, Schema
from testbed.federation.augmentation import describe
from testbed.federation.jobs import Job
from testbed.federation.links import Downlink, SetUpLink, Uplink
from testbed.federation.messages import SET_UP, Envelope
from testbed.federation.parties import Party, pack_memories, unpack_memories
from testbed.federation.personal import OWN_WEIGHTS, whole_model
from testbed.federation.wire import Reader
from testbed.plugins.attack import Attack, overrides
from testbed.plugins.context import Client
from testbed.plugins.defense import Defense, Exchange
from testbed.plugins.pipeline import checked
from testbed.plugins.updates import Claims
from testbed.plugins.views import OwnTraining, Projection
from testbed.randomness import generator
from testbed.scenario.runs import Trial


class Turn:
    """An attacker reports on its poisoned `rows`. It makes added rows from its `true` ones and then
    poisons those too, so that a defense neither cleans its data nor has it poisoned twice."""

    def __init__(self, trial: Trial, request: Envelope, rows: Rows, true: Rows) -> None:
        self.trial, self.rows, self._true = trial, rows, true
        self._client, self._round = request.client, request.round
        self._attacks = trial.attacks_by(request.client, request.round)
        self._last_change = request.last_changes.get(trial.id)
        self._remembered = request.memories.get(trial.id, b"")
        self.model = self._shared = torch.empty(0)
        self._merged, broadcasts = dict[str, Tensor](), dict[str, Tensor]()
        memories = unpack_memories(self._remembered)
        if request.round != SET_UP:
            self._shared, broadcasts = Downlink.of(trial).decode(request.payloads[trial.id])
            self.model = whole_model(trial, self._shared, memories)
            self._merged = SetUpLink.of(trial).decode(request.merged.get(trial.id, b""))
        self._party = Party(trial, request.round, request.client, memories, broadcasts)

    def summarise(self) -> bytes:
        def summaries(rows: Rows) -> dict[str, Tensor]:
            self._party.memories.clear()
            stages = self.trial.pipeline.exchanges
            return {s.summary_name: s.summarise(self._view(s, rows=rows)) for s in stages}

        payload = SetUpLink.of(self.trial).encode(summaries(self.rows))
        if self._attacks:
            summaries(self._true)  # for what the stages remember
        return payload

    def augment(self) -> None:
        world, rows = self.trial.world, self._true
        for stage in self._obeyed(self.trial.pipeline.augmenters):
            added = stage.augment(self._view(stage, "augment", rows))
            rows = read_only(rows + valid_rows(added, world.data.schema, stage.name, fewest=0))
        if not self._attacks:
            self.rows = rows
        elif len(added := rows[len(self._true) :]):
            rng = generator(world.seed, "poison added", self._client)
            self.rows = read_only(
                self.rows + poisoned(added, self._attacks, world.data.schema, rng)
            )

    def poison_anew(self) -> None:
        changing = [attack for attack in self._attacks if overrides(type(attack), "poison_anew")]
        if changing and (view := self._own_training("poison anew")):
            for attack in changing:
                rows = attack.poison_anew(self.rows.copy(), view)
                self.rows = read_only(valid_rows(rows, view.schema, attack.name, fewest=1))

    def job(self, batches: NDArray[np.int32], seed: int) -> Job:
        pipeline, loss = self.trial.pipeline, None
        for replacing in self._obeyed([pipeline.loss] if pipeline.loss else []):
            loss = replacing.loss(self._view(replacing, "loss"))
        penalties = (s.penalty(self._view(s, "penalty")) for s in self._obeyed(pipeline.objectives))
        return Job(
            self.model,
            self.rows,
            batches,
            penalties=list(filter(None, penalties)),
            seed=seed,
            projections=self._projections(),
            offsets=self._offsets(),
            loss=loss,
            prior_step_count=(self._round - 1) * len(batches),
        )

    def update(self, change: Tensor) -> Tensor:
        """From how training changed the model, how the client would change what it was sent."""
        if not (stage := self.trial.pipeline.personaliser):
            return change
        trained = self._party.memories[stage.name][OWN_WEIGHTS] = self.model + change
        shared = stage.share(trained.clone(), self._view(stage, "share"), self.trial.world.layout)
        return checked(shared, self._shared, stage) - self._shared

    def upload(self, change: Tensor) -> bytes:
        pipeline, uplink = self.trial.pipeline, Uplink.of(self.trial)
        for objective in self._obeyed(pipeline.objectives):
            objective.remember(self.model + change, self._view(objective, "remember"))
        reports = {
            stage.name: stage.report(self.model + change, self._view(stage, "report"))
            for stage in pipeline.reporters
        }
        update = self.update(change)
        for stage in self._obeyed(pipeline.adjusters):
            adjusted = stage.adjust(update.clone(), self._view(stage, "adjust"))
            update = checked(adjusted, update, stage)
        if self._attacks:  # the adversary crafts and encodes for its clients
            uplink = uplink.raw()
        return uplink.encode(update, Claims(len(self.rows), reports), self._party.context)

    def reply(self, envelope: Envelope, payload: bytes) -> None:
        if (memories := pack_memories(self._party.memories)) != self._remembered:
            envelope.memories[self.trial.id] = memories
        envelope.payloads[self.trial.id] = payload
        world, own = self.trial.world, len(self._true)
        scored = self._round > world.training.rounds - world.training.scored_rounds
        if self.trial.pipeline.augmenters and scored and self._client not in self.trial.attackers:
            envelope.augmentations[self.trial.id] = describe(
                world.data, self._true, self.rows[own:]
            )

    def _offsets(self) -> Tensor | None:
        if not (stages := self._obeyed(self.trial.pipeline.calibrators)):
            return None
        total = torch.zeros(len(self.trial.world.data.schema.classes))
        for stage in stages:
            total += checked(stage.offsets(self._view(stage, "offsets")), total, stage)
        return total

    def _projections(self) -> list[Projection]:
        if not (view := self._own_training("project")):
            return []
        return list(filter(None, (attack.project(view) for attack in self._attacks)))

    def _own_training(self, purpose: str) -> OwnTraining | None:
        if self._last_change is None:
            return None
        world = self.trial.world
        last_change = torch.tensor(Reader(self._last_change).floats(len(self._shared)))
        if self.trial.pipeline.personaliser:
            before = whole_model(self.trial, self._shared - last_change, self._party.memories)
            last_change = self.model - before
        return OwnTraining(
            model=self.model.clone(),
            last_change=last_change,
            round=self._round,
            rounds=world.training.rounds,
            layout=world.layout,
            schema=world.data.schema,
            rng=generator(world.seed, purpose, self._round, self._client),
            broadcasts=deepcopy(self._party.broadcasts),
        )

    def _obeyed[Stage: Defense](self, stages: Sequence[Stage]) -> list[Stage]:
        return [stage for stage in stages if all(attack.obeys(stage) for attack in self._attacks)]

    def _view(self, stage: Defense, method: str = "", rows: Rows | None = None) -> Client:
        return Client(
            **vars(self._party.context(stage, method)),
            # A copy, because `torch.from_numpy` ignores the read-only flag.
            rows=read_only((self.rows if rows is None else rows).copy()),
            model=self.model.clone(),
            shared=self._shared.clone(),
            training=self.trial.world.training,
            merged=self._merged.get(stage.summary_name) if isinstance(stage, Exchange) else None,
            _network=self.trial.world.network,
        )


def poisoned(rows: Rows, attacks: list[Attack], schema: Schema, rng: np.random.Generator) -> Rows:
    for attack in attacks:
        rows = valid_rows(attack.poison(rows.copy(), schema, rng), schema, attack.name, fewest=1)
    return rows


def valid_rows(rows: Rows, schema: Schema, maker: str, fewest: int) -> Rows:
    fits = isinstance(rows, Rows) and rows.features.shape == (len(rows), len(schema.inputs))
    if not fits or len(rows) < fewest or not np.isin(rows.labels, range(len(schema.classes))).all():
        raise ValueError(f"{maker} must return rows with valid inputs and labels")
    labels = np.asarray(rows.labels, np.int64).reshape(len(rows))
    return Rows(np.asarray(rows.features, np.float32), labels)


def read_only(rows: Rows) -> Rows:
    """Stages and runs share rows, so none may change them."""
    rows.features.flags.writeable = rows.labels.flags.writeable = False
    return rows
