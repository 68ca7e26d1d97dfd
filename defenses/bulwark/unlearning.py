from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from testbed import (
    Augmenter,
    Broadcaster,
    Client,
    Context,
    Defense,
    Filter,
    InputError,
    Layout,
    Robust,
    Rows,
    Schema,
    Updates,
)

from ..identities import FollowsClients
from .root import Judging, margins, root_of
from .triggers import Floats, completed, stamped, with_each

_SENT, _KEPT = 32, 48  # triggers
_SEARCHES = 10  # a round, each in one client's model
_SEARCH_ROWS, _JUDGING_ROWS = 4, 8
_PAST = 0.9  # its weight in a client's suspicion


class UnlearnTriggers(
    Judging, FollowsClients, Robust, Filter, Broadcaster, Augmenter, name="unlearn_triggers"
):
    """Search the clients' models for triggers, teach everyone to see through them, and turn away
    those who will not learn.

    Each round the server looks for a few feature values that make its attack rows, from `bulwark`'s
    root set, pass as benign. It broadcasts the strongest, and honest clients also train on their
    own attack rows with those values, labels kept. A model that keeps letting a trigger through,
    and by more than most do, has been taught to. Up to `f` such clients are turned away.

    It guards the benign label only, and tries numeric features only. It is the first filter, since
    others shorten or mix updates.
    """

    size: PositiveInt = Field(default=4, le=32)
    """How many features a trigger sets."""
    share: float = Field(default=0.3, ge=0, le=10)
    """How many rows a client adds for each of its own."""
    least: float = Field(default=0.2, ge=0, le=1)
    """An added row goes a random part of the way to the trigger's values, and at least this much.
    The search favours extremes, and an attacker need not."""
    tolerance: PositiveFloat = 0.8
    """By how many logits a client's suspicion may exceed the median one. Suspicion is a moving
    average: an honest client stands out now and then, and an attacker a little in every round."""

    def within(self, chain: Sequence[Defense]) -> Self:
        if (first := next(stage for stage in chain if isinstance(stage, Filter))) is not self:
            raise InputError(f"{self.name} needs the updates as sent. Put it before {first.name}.")
        return super().within(chain)

    def broadcast_shape(self, schema: Schema, layout: Layout) -> tuple[int, int]:
        return _SENT, 2 * self.size

    def broadcast(self, context: Context) -> Tensor:
        best = context.memory.get("triggers", torch.zeros(0, 2 * self.size))[:_SENT]
        return torch.cat([best, torch.zeros(_SENT - len(best), 2 * self.size)])

    def augment(self, client: Client) -> Rows:
        triggers = client.broadcast[client.broadcast.any(dim=1)].numpy()
        attacks, rng = np.flatnonzero(client.rows.labels != client.schema.benign), client.rng
        if not len(triggers) or not len(attacks):
            return client.rows[:0]
        count = int(self.share * len(client.rows))
        rows = client.rows[rng.choice(attacks, count)]
        way = stamped(rows.features, rng.choice(triggers, count)) - rows.features
        parts = rng.uniform(self.least, 1, (count, 1)).astype(np.float32)
        return Rows(rows.features + parts * way, rows.labels)

    def filter(self, updates: Updates) -> Updates:
        attacks, memory = root_of(updates).attacks.features, updates.memory
        triggers = memory.get("triggers", torch.zeros(0, 2 * self.size)).numpy()
        if len(attacks) and not updates.rehearsal:  # whose attacker cannot know a search's luck
            triggers = np.concatenate([self._searched(updates, attacks, triggers), triggers])
        if not len(triggers):
            return updates
        and_none = np.pad(triggers, [(0, 1), (0, 0)])
        probes = with_each(updates.rng.choice(attacks, _JUDGING_ROWS), and_none)
        judged = np.array([margins(updates, row, probes).mean(axis=1) for row in updates.matrix])
        passing, plain = judged[:, :-1], judged[:, -1:]
        strongest = np.argsort(-passing.max(axis=0), kind="stable")
        memory["triggers"] = torch.tensor(triggers[strongest[:_KEPT]])

        # A client with mostly benign rows lets everything through, which is no sign of a trigger.
        leaning = (plain - np.median(plain)).clip(min=0)
        excess = passing - np.median(passing, axis=0) - leaning
        evidence = (excess * (passing > 0)).max(axis=1).clip(min=0)
        suspicions = memory.get("suspicions", torch.zeros(updates.population))
        current = torch.tensor(evidence).lerp(suspicions[updates.clients], _PAST)
        memory["suspicions"] = suspicions.index_put((updates.clients,), current)
        highest = current.argsort(descending=True, stable=True).argsort() < updates.f
        return updates.select(~(highest & (current > current.median() + self.tolerance)))

    def _searched(self, updates: Updates, attacks: Floats, known: Floats) -> Floats:
        """Half of the searches start from what is left of a known trigger."""
        found, rng = [], updates.rng
        for row in updates.matrix[rng.permutation(len(updates))[:_SEARCHES].tolist()]:
            start = np.zeros(2 * self.size, np.float32)
            if len(known) and rng.random() < 0.5:
                start = rng.choice(known) * np.tile(rng.random(self.size) < 0.5, 2)
            inputs, judge = rng.choice(attacks, _SEARCH_ROWS), partial(margins, updates, row)
            found.append(completed(start, inputs, judge, updates.server.schema, rng))
        return np.array(found)
