"""Keep Flower and Ray on this machine.

Left alone they send telemetry, listen on every interface without authentication, ask the cloud
metadata service who they are, and join any Ray cluster that they find. They read these settings
on import, which is one reason why the simulation gets a process of its own.
"""

import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

PRIVATE_FOLDER = "TESTBED_PRIVATE_FOLDER"
_USER_HOME = "TESTBED_USER_HOME"


@contextmanager
def isolated_environment(joins_cluster: bool = False) -> Iterator[dict[str, str]]:
    """The environment for a process that starts Ray. Its private folder is removed afterwards.

    One that joins a cluster keeps the user's own settings and token for Ray.
    """
    # Ray puts sockets in this folder, and a socket's path may be only about 100 bytes long.
    base = "/tmp" if os.name == "posix" else None
    with TemporaryDirectory(prefix="tb", dir=base, ignore_cleanup_errors=True) as private:
        # Finding this file in its home is the only thing that stops Ray's metadata probe.
        Path(private, "ray_bootstrap_config.yaml").write_text("{}")
        own_ray = {
            "HOME": private,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this means 127.0.0.1 only
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": private,
        }
        yield {
            **{k: v for k, v in os.environ.items() if joins_cluster or not k.startswith("RAY_")},
            **({} if joins_cluster else own_ray),
            _USER_HOME: str(Path.home()),
            PRIVATE_FOLDER: private,
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "FLWR_HOME": private,
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "TPU_VISIBLE_CHIPS": "",  # or Ray asks the metadata service about TPUs
        }


def restore_home() -> None:
    """Once Ray is up, let plugins see the user's own home."""
    if home := os.environ.get(_USER_HOME):  # which a cluster's workers have anyway
        os.environ["HOME"] = home


def end_session(leader: int) -> None:
    """Kill a process that was started in a session of its own, and all that it started."""
    while members := [pid for pid in psutil.pids() if pid != os.getpid() and _is_in(pid, leader)]:
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def _is_in(pid: int, session: int) -> bool:
    with suppress(OSError, psutil.Error):
        return os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
