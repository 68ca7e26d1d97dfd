"""Scale an update's parameters, and leave its buffers as training left them."""

import torch
from torch import Tensor

from testbed import OwnUpdates


def restore_buffers(crafted: Tensor, view: OwnUpdates) -> Tensor:
    """Return `crafted` with the buffers of `view.updates`: a scaled variance can turn negative."""
    size = view.layout.buffer_size
    return torch.cat([view.updates[:, :size], crafted[:, size:]], dim=1)
