"""Work on a wide matrix a block of columns at a time, so that each block stays in the cache."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

Block = NDArray[Any]

_VALUES = 2**18  # in a block
_FEW_ROWS = 24  # up to which whole rows are compared faster than columns are sorted

_libraries = cache(ThreadpoolController)


def by_columns(work: Callable[[Block], Block], matrix: Tensor) -> Iterator[Block]:
    """Each block's result, in order. It takes as many threads as torch may: in a run, one."""
    values, width = matrix.detach().numpy(), max(2048, _VALUES // len(matrix))
    blocks = [values[:, start : start + width] for start in range(0, values.shape[1] or 1, width)]
    if (threads := torch.get_num_threads()) == 1 or len(blocks) == 1:
        yield from map(work, blocks)
        return
    with _libraries().limit(limits=1, user_api="blas"):
        yield from _pool(threads, os.getpid()).map(work, blocks)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """New threads would fault all their memory in anew. A forked process has none of the old."""
    return ThreadPoolExecutor(threads)


def per_column(work: Callable[[Block], Block], matrix: Tensor) -> Tensor:
    """One value for each column, in the matrix's own type."""
    return torch.from_numpy(np.concatenate(list(by_columns(work, matrix)))).to(matrix.dtype)


def ranked(block: Block, start: int, stop: int) -> Block:
    """Those rows of the block with each column sorted. No value may be NaN."""
    if len(block) > _FEW_ROWS:
        columns = block.T.copy()
        columns.sort()
        return columns[:, start:stop].T
    rows, spare = list(block.copy()), np.empty_like(block[0])
    for low, high in _comparisons(len(block)):
        np.minimum(rows[low], rows[high], out=spare)
        np.maximum(rows[low], rows[high], out=rows[high])
        rows[low], spare = spare, rows[low]
    return np.array(rows[start:stop])


@cache
def _comparisons(count: int) -> list[tuple[int, int]]:
    """Batcher's odd-even merge network: putting each of these pairs in order sorts anything."""
    pairs = []
    for merged in (1 << power for power in range((count - 1).bit_length())):
        for gap in (merged >> shift for shift in range(merged.bit_length())):
            for first in range(gap % merged, count - gap, 2 * gap):
                lows = range(first, min(first + gap, count - gap))
                pairs += [(i, i + gap) for i in lows if i ^ (i + gap) < 2 * merged]
    return pairs
