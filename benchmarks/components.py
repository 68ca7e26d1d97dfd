"""What each attack, defense and model costs in time, and how much of that is the server's.

    python benchmarks/components.py DATA [attacks|defenses|models]

Each is one run on the local engine, at its defaults. The server's share bounds how many workers a
study can keep busy.
"""

import sys
from collections.abc import Iterator
from time import process_time
from typing import Any

from timing import machine, show

from testbed import Attack, Defense, InputError, Model
from testbed.federation.clients import Clients
from testbed.federation.rounds import Cohort
from testbed.federation.trainer import use_one_thread
from testbed.scenario.plan import plan_of
from testbed.scenario.source import Source

WARM_UP, TIMED = 2, 3  # rounds


def seconds_a_round(settings: dict[str, Any]) -> tuple[float, float]:
    """The server's, and the workers'."""
    sizes = {"seeds": [0], "training": {"rounds": WARM_UP + TIMED}}
    run = plan_of(Source.of(settings | sizes, {})).runs[-1]
    if run.objection:
        return seconds_a_round(settings | {"adversary": {"clients": 1}})
    cohort, clients, rounds = Cohort([run.trial]), Clients([run.trial]), []
    while not cohort.finished:
        start, requests, sent = process_time(), cohort.requests(), process_time()
        replies, served = clients.serve(requests), process_time()
        cohort.absorb(replies)
        rounds.append((sent - start + process_time() - served, served - sent))
    if error := cohort.outcomes[run.trial.id].error:
        sys.exit(error)
    server, workers = (sorted(side)[1] for side in zip(*rounds[-TIMED - 1 : -1], strict=True))
    return server, workers


def cases(kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for component in {"attacks": Attack, "defenses": Defense, "models": Model}[kind].all():
        name = component.name
        yield name, {"model": name} if kind == "models" else {kind: {name: name}}


def main(data: str, *kinds: str) -> None:
    use_one_thread()
    plain = min(sum(seconds_a_round({"data": data})) for _ in range(3))
    sys.stdout.write(f"{machine()}\nA round of FedAvg takes {plain * 1000:.0f} ms.\n")
    for kind in kinds or ("attacks", "defenses", "models"):
        rows = []
        for name, settings in cases(kind):
            try:
                server, workers = seconds_a_round(settings | {"data": data})
                rows.append([name, (server + workers) / plain, 100 * server / (server + workers)])
            except InputError as error:  # it needs a parameter, or company
                sys.stderr.write(f"{error}\n")
        show(sorted(rows, key=lambda row: -row[1]), kind, "times FedAvg's", "server's share, %")


if __name__ == "__main__":
    main(*sys.argv[1:])
