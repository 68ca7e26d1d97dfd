"""How a study reaches Ray's actors, which need share no disk with the driver."""

import pickle
from dataclasses import dataclass
from functools import cache
from typing import Any

import ray
from flwr.app import Context

from testbed.engines.flower.client_app import Station
from testbed.engines.flower.isolation import restore_home
from testbed.engines.flower.orders import Orders


@dataclass(frozen=True)
class FromObjectStore:
    orders: ray.ObjectRef[Orders]

    def __call__(self, context: Context) -> Station:
        return _station(self.orders)


@cache
def _station(reference: Any) -> Station:
    restore_home()
    from testbed.federation.clients import Worker
    from testbed.federation.trainer import use_one_thread
    from testbed.journal.sources import software

    use_one_thread()
    orders: Orders = ray.get(reference)
    trials = pickle.loads(orders.trials, buffers=orders.arrays)
    return Station(Worker(trials, orders.lanes), software(orders.packages), orders.deadline)
