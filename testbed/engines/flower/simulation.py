"""The simulation process: start or join Ray, and run the two apps under `run_simulation`.

Orders and then requests arrive pickled on standard input, and news leaves on standard output. When
the input closes, as it does if the parent is killed, everything that this process started ends.
"""

import os
import pickle
import shutil
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

import psutil
import ray
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation

from testbed.engines.flower.actors import FromObjectStore
from testbed.engines.flower.client_app import make_client_app
from testbed.engines.flower.grid import POLL_SECONDS, Carrier
from testbed.engines.flower.isolation import PRIVATE_FOLDER, end_session, restore_home
from testbed.engines.flower.orders import Orders
from testbed.errors import EngineError, WorkerLost


def simulate(orders: Orders, requests: SimpleQueue[Any], parent: IO[bytes]) -> None:
    def tell(news: object) -> None:
        parent.write(pickle.dumps(news, protocol=5))
        parent.flush()

    if orders.ray_address:
        ray.init(orders.ray_address, log_to_driver=False)
    else:
        options: dict[str, Any] = {"num_cpus": orders.workers, "num_gpus": 0}
        ray.init("local", include_dashboard=False, log_to_driver=False, **options)
    restore_home()
    tell("joined")
    threading.Thread(target=_exit_with_ray, daemon=True).start()
    server_app = ServerApp()

    @server_app.main()
    def relay(grid: Grid, context: Context) -> None:
        carrier = Carrier(grid, orders.lanes, orders.nodes)
        try:
            while True:
                with suppress(Empty):
                    lane, envelopes = requests.get(timeout=POLL_SECONDS)
                    carrier.send(lane, envelopes, orders.check)
                while done := carrier.poll():
                    tell(done)
        except EngineError as error:
            tell(error)
        except Exception as error:
            tell(WorkerLost(f"Flower failed: {error!r}"))

    run_simulation(
        server_app,
        make_client_app(FromObjectStore(ray.put(orders))),
        num_supernodes=orders.nodes,
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
    )


def _exit_with_ray() -> None:
    """Without its raylet or its control store, Ray would wait for minutes."""
    vital = [p for p in psutil.Process().children() if p.name() in ("raylet", "gcs_server")]
    with suppress(psutil.Error):
        while all(process.status() != psutil.STATUS_ZOMBIE for process in vital):
            time.sleep(0.5)
    _leave()


def _leave() -> None:
    end_session(os.getpid())
    shutil.rmtree(os.environ[PRIVATE_FOLDER], ignore_errors=True)
    os._exit(1)


def main() -> None:
    parent = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever anyone prints goes to the log
    received: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                received.put(pickle.load(sys.stdin.buffer))
        finally:
            _leave()

    threading.Thread(target=listen, daemon=True).start()
    try:
        simulate(received.get(), received, parent)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    _leave()


if __name__ == "__main__":
    main()
