"""The model, made-up rows, and the chain that both ends share."""

import torch
from torch import Tensor, nn

CHAIN = [{"top_k": {"ratio": 0.1}}, {"quantize": {"bits": 8}}, "error_feedback", "norm_clip"]
FEATURES, CLASSES = 20, 4


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, CLASSES))


def make_rows(seed: int) -> tuple[Tensor, Tensor]:
    """Load your own flows here."""
    inputs = torch.randn(2000, FEATURES, generator=torch.Generator().manual_seed(seed))
    return inputs, inputs[:, :CLASSES].argmax(dim=1)
