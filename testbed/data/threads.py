"""Use every core while loading. Arrow and NumPy release the interpreter lock."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

_THREADS = min(os.process_cpu_count() or 1, 8)


def threaded[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Map `work` over `items` in order. A small result buffer bounds the memory."""
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from pool.map(work, items, buffersize=_THREADS)
