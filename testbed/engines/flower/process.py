"""The parent's end of one simulation process."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from tempfile import TemporaryFile
from typing import Any

from testbed.engines.flower.isolation import end_session, isolated_environment
from testbed.errors import EngineError, WorkerLost

_TUNING = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # Each message is read once, so a detour through Ray's object store only costs time.
    "RAY_max_direct_call_object_size": str(2**23),
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",  # all actors share `training.device`
}
_PIPE_BYTES = 2**20
_LOG_BYTES = 2000


class Process:
    """Threads do the reading and writing, so that a frozen child cannot freeze the study."""

    def __init__(self, joins_cluster: bool) -> None:
        self._resources = resources = ExitStack()
        environment = resources.enter_context(isolated_environment(joins_cluster))
        self._log = resources.enter_context(TemporaryFile())  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "testbed.engines.flower.simulation"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            pipesize=_PIPE_BYTES,
            env=environment | _TUNING,
            start_new_session=True,  # Ctrl-C is ours to handle: Flower would hang on it
        )
        self._news: SimpleQueue[Any] = SimpleQueue()
        self._writer = ThreadPoolExecutor(1)
        self._reader = threading.Thread(target=self._listen, daemon=True)
        self._reader.start()

    def tell(self, message: object) -> None:
        self._writer.submit(self._write, message)

    def hear(self, seconds: float) -> Any:
        try:
            news = self._news.get(timeout=min(seconds, threading.TIMEOUT_MAX))
        except Empty:
            raise WorkerLost(f"the simulation was silent for {seconds:.0f} s.") from None
        if news is None:
            self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - _LOG_BYTES))
            last_words = self._log.read().decode(errors="replace").strip()
            raise WorkerLost(f"the simulation stopped. Its log ends:\n{last_words}")
        if isinstance(news, EngineError):
            raise news
        return news

    def close(self) -> None:
        """Nothing in it needs saving, and a polite end would take seconds."""
        if self._child.returncode is None:
            with self._resources, suppress(BrokenPipeError), self._child:
                end_session(self._child.pid)
                self._writer.shutdown(cancel_futures=True)
                self._reader.join()

    def _write(self, message: object) -> None:
        assert self._child.stdin
        self._child.stdin.write(pickle.dumps(message, protocol=5))
        self._child.stdin.flush()

    def _listen(self) -> None:
        assert self._child.stdout
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._news.put(pickle.load(self._child.stdout))
        self._news.put(None)
