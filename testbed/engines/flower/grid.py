"""What a ServerApp does for the testbed: carry envelopes over Flower's Grid.

Flower hands a node one message every 0.1 s. So each cohort under way has a lane of its own
SuperNodes. While one waits, the others keep the workers busy. A lane has only as many nodes as
that takes, and each plays several clients: messages cost time, and more models make deeper stacks.
"""

import time

from flwr.app import Message
from flwr.serverapp import Grid

from testbed.engines.flower.records import REFUSAL, from_records, to_records
from testbed.errors import EngineError, WorkerLost
from testbed.federation.messages import Envelope

POLL_SECONDS = 0.02
_NEVER_EXPIRE = 1e9  # seconds; Flower's default would drop a round that takes half a day


class Carrier:
    def __init__(self, grid: Grid, lanes: int, fewest_nodes: int) -> None:
        """Waits for the nodes, which register only after the ServerApp has started."""
        while len(nodes := sorted(grid.get_node_ids())) < fewest_nodes:
            time.sleep(POLL_SECONDS)
        self._grid, self._nodes, self._width = grid, nodes, max(1, len(nodes) // lanes)
        self._awaited: dict[int, set[str]] = {}
        self._replies: dict[int, list[Envelope]] = {}

    def send(self, lane: int, requests: list[Envelope], check: str) -> None:
        """A node refuses to serve unless its own digest of the study is `check`."""
        messages = [
            Message(
                to_records(requests[seat :: self._width], check),
                self._nodes[(lane * self._width + seat) % len(self._nodes)],
                "train",
                ttl=_NEVER_EXPIRE,
            )
            for seat in range(min(self._width, len(requests)))
        ]
        self._awaited[lane] = set(self._grid.push_messages(messages) if messages else ())
        self._replies[lane] = []

    def poll(self) -> tuple[int, list[Envelope]] | None:
        """A lane that has all of its replies, if there is one."""
        for lane, awaited in self._awaited.items():
            for message in self._grid.pull_messages(awaited) if awaited else ():
                if message.has_error():
                    failure = EngineError if message.error.code == REFUSAL else WorkerLost
                    raise failure(f"a SuperNode failed: {message.error.reason}")
                awaited.remove(message.metadata.reply_to_message_id)
                self._replies[lane] += from_records(message.content)[0]
            if not awaited:
                del self._awaited[lane]
                return lane, self._replies.pop(lane)
        return None
