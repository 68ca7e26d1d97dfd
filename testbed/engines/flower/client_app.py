"""The ClientApp, which plays whichever clients a message is addressed to."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from testbed.engines.flower.records import REFUSAL, from_records, to_records
from testbed.errors import explained
from testbed.federation import faults

if TYPE_CHECKING:
    from testbed.federation.clients import Worker


class Station(NamedTuple):
    """What a process needs in order to serve a study."""

    worker: Worker
    check: str
    deadline: float


def make_client_app(station_for: Callable[[Context], Station]) -> ClientApp:
    """Flower pickles the app into every message, so `station_for` must be light, and cached."""
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        requests, check = from_records(message.content)
        try:
            station = station_for(context)
            if station.check != check:
                raise ValueError("its testbed, plugins or data differ from the server's.")
            with faults.deadline(station.deadline):
                replies = station.worker.serve(requests)
        except Exception as error:  # not a plugin's, which fails only its own run
            return Message(Error(REFUSAL, explained(error)), reply_to=message)
        return Message(to_records(replies, check), reply_to=message)

    return app
