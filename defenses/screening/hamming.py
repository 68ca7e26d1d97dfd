import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from testbed import Filter, Updates

from ..clipping import cap_weights
from ..geometry import norms
from ..identities import FollowsClients


class HammingScreen(FollowsClients, Filter, name="hamming_screen"):
    """Set aside, for some rounds, clients that send other coordinates or far larger values.

    The compression write-up names the two tests, and their form is ours. Both compare a client
    with the round's median client, so they need an honest majority, and they also turn away honest
    clients whose data is unusual.
    """

    invariants = ("order", "scale", "negation")

    distance: PositiveFloat = 0.15
    """How much further a client's pattern of non-zeros may be from the others' than is typical.
    0 is the same pattern, and 1 is two patterns of typical size with nothing in common."""
    magnitude: float = Field(default=5.0, gt=1)
    """How many times larger than is typical its non-zero values may be, in root mean square."""
    rounds: PositiveInt = 3
    """For how long it is set aside, this round included."""

    def fewest_clients(self, f: int) -> int:
        return 3

    def filter(self, updates: Updates) -> Updates:
        clients = self.memory_keys(updates, "back in")
        for client, suspect in zip(clients, self._suspects(updates.matrix), strict=True):
            if suspect:
                updates.memory[client] = torch.tensor(updates.round + self.rounds)
        return cap_weights(updates).select(
            torch.tensor([updates.memory.get(c, 0) <= updates.round for c in clients])
        )

    def _suspects(self, matrix: Tensor) -> Tensor:
        sent = (matrix != 0).double()
        counts = sent.sum(dim=1)
        hamming = counts[:, None] + counts[None, :] - 2 * sent @ sent.T
        to_others = hamming.fill_diagonal_(torch.nan).nanmedian(dim=1).values
        far = to_others - to_others.quantile(0.5) > self.distance * 2 * counts.quantile(0.5)
        sizes = norms(matrix) / counts.clamp(min=1).sqrt()
        return far | (sizes > self.magnitude * sizes.quantile(0.5))
