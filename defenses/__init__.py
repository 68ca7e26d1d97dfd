"""The built-in defenses. They are plugins like anyone's: importing one registers it."""

from . import (
    averages,
    bulwark,
    clipping,
    compression,
    fcvae,
    fedcep,
    momentum,
    non_iid,
    privacy,
    robust,
    screening,
)

__all__ = [
    "averages",
    "bulwark",
    "clipping",
    "compression",
    "fcvae",
    "fedcep",
    "momentum",
    "non_iid",
    "privacy",
    "robust",
    "screening",
]
