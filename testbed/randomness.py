"""Random numbers that depend on what they are for, never on what ran before."""

from zlib import crc32

import numpy as np


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The generator for one purpose; `indices` are a round, a client and the like."""
    key = (crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
