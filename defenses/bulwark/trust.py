import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from testbed import Rows, Updates

from ..geometry import directions
from ..identities import FollowsClients
from ..screening.trust import WholeModel
from .root import root_of

_DRAWS = 1000  # from the root set, to train on in a round


class EarnedTrust(FollowsClients, WholeModel, name="earned_trust"):
    """Weigh each client by how well its updates have agreed with the server's own, over time.

    The server trains on `bulwark`'s root set, as in `fltrust`. One round's cosines are mostly
    noise, so a client's standing is their moving average. A negative one gives no weight, and none
    counts for more than the median positive one. It bounds no update: put `norm_clip` before it.
    """

    beta: float = Field(default=0.9, ge=0, lt=1)
    """The weight of the past."""

    def aggregate(self, updates: Updates) -> Tensor:
        own = updates.server.train(_like_all_rows(updates), updates.rng)
        cosines = directions(updates.matrix) @ directions(own[None])[0]
        standings = updates.memory.get("standings", torch.zeros(updates.population).double())
        current = cosines.lerp(standings[updates.clients], self.beta)
        updates.memory["standings"] = standings.index_put((updates.clients,), current)
        most = current[current > 0].median().nan_to_num()
        return updates.weighted_mean(current.clamp(0, float(most)))


def _like_all_rows(updates: Updates) -> Rows:
    """In the classes' true proportions. With equal ones, the server would come to disagree with
    the honest mean, and so to trust whoever sends its opposite."""
    root = root_of(updates)
    rows = root.attacks + root.benign
    counts = np.array(updates.server.schema.train_counts)
    chances = counts[rows.labels] / np.bincount(rows.labels)[rows.labels]
    return rows[updates.rng.choice(len(rows), _DRAWS, p=chances / chances.sum())]
