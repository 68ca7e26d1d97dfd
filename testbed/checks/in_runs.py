"""The contract of every plugin: it behaves in small runs on synthetic flows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from testbed.checks.cases import sizes
from testbed.checks.contract import ContractBroken, search
from testbed.checks.server import load_check_data
from testbed.checks.watching import watched
from testbed.data.partition import Dirichlet
from testbed.engines.driver import run_here
from testbed.errors import InputError, explained
from testbed.federation.outcome import Outcome
from testbed.models.base import Model
from testbed.models.mlp import MLP
from testbed.plugins.attack import Attack, goal_of
from testbed.plugins.context import Context
from testbed.plugins.defense import Codec, Defense, Feedback, Filter, Robust
from testbed.plugins.pipeline import Pipeline
from testbed.plugins.updates import Packet, Updates
from testbed.randomness import generator
from testbed.scenario.runs import Trial, World
from testbed.training import Training

_EXAMPLES = 2  # of each size
_ROUNDS = 4
_DEADLINE = 120  # seconds
_ROWS_A_CLIENT = 40


@dataclass(frozen=True)
class _Setting:
    per_round: int
    attackers: int
    idle: int
    """Clients beyond those drawn for a round."""
    seed: int

    def __str__(self) -> str:
        return (
            f"Smallest case: {self.per_round + self.idle} clients, {self.per_round} a round, "
            f"{self.attackers} taken to be attackers, seed {self.seed}."
        )


class _Bounded(Filter):
    """Keeps the model sane, so that a broken update can only be the plugin's doing."""

    name = "bounded"

    def filter(self, updates: Updates) -> Updates:
        return updates.replace(matrix=updates.matrix.clamp(-0.1, 0.1))


class _Coarse(Codec):
    name = "coarse"

    def encode(self, packet: Packet, context: Context) -> Packet:
        return packet.replace(values=packet.values.round(2))


def run_contracts(plugin: Attack | Defense | Model) -> dict[str, Callable[[Any], None]]:
    return {"is finite, repeatable and leaves its inputs alone, in small runs": _behaves}


def _behaves(plugin: Attack | Defense | Model) -> None:
    double, data = watched(plugin), load_check_data()
    try:
        attacks = (
            [double.prepare(data.schema, data.train.copy())] if isinstance(double, Attack) else []
        )
        goal_of(attacks, data.schema, data.test)
        chain: list[Defense] = [double] if isinstance(double, Defense) else [_Bounded()]
        chain += [_Coarse()] if isinstance(double, Feedback) else []
        Pipeline(chain, 0)
    except Exception as error:
        cause = error if isinstance(error, InputError) else explained(error)
        raise ContractBroken(
            f"It cannot be set up, alone, on the synthetic flows:\n{cause}"
        ) from None
    model = plugin if isinstance(plugin, Model) else MLP(hidden=[8])
    rounds = max([_ROUNDS, *(attack.start or 0 for attack in attacks)])

    def test(setting: _Setting) -> None:
        clients, rng = setting.per_round + setting.idle, generator(setting.seed, "partition")
        shards = [
            rng.permutation(s)[:_ROWS_A_CLIENT] for s in Dirichlet().shards(data, clients, rng)
        ]
        network = model.network(len(data.schema.inputs), len(data.schema.classes))
        training = Training(rounds=rounds, batch_size=16)
        world = World(data, shards, setting.per_round, model, network, training, setting.seed)
        attackers = frozenset(range(setting.attackers) if attacks else ())
        pipeline = Pipeline(chain, setting.attackers)
        trial = Trial(0, world.adapted(pipeline), attacks, attackers, pipeline)
        if _outcome(trial).model_hash != _outcome(trial).model_hash:
            raise ContractBroken(
                "The same run gave two different models. Draw from the `rng` that you are handed, "
                "and keep state in the `memory`."
            )

    for per_round, attackers in _sizes(plugin):
        fixed = st.just(per_round), st.just(attackers)
        search(st.builds(_Setting, *fixed, st.integers(0, 2), st.integers(0, 99)), test, _EXAMPLES)


def _sizes(plugin: Attack | Defense | Model) -> list[tuple[int, int]]:
    """Clients a round, and attackers. Runs are slow, so these extremes are not left to chance."""
    if not isinstance(plugin, Defense):
        return [(3, 1), (1, 1), (2, 1), (6, 2)] if isinstance(plugin, Attack) else [(2, 0)]
    pairs = [(n, f) for n, f in sizes(plugin) if not f or isinstance(plugin, Robust)]
    return [pairs[0], pairs[-1]]


def _outcome(trial: Trial) -> Outcome:
    outcome = run_here(trial, _DEADLINE)
    if outcome.error:
        raise ContractBroken(
            outcome.error.removeprefix(f"{ContractBroken.__module__}.ContractBroken: ")
        )
    broken = any(record.diverged or record.traffic.set_aside for record in outcome.rounds)
    if broken and not any(attack.sends_broken_updates for attack in trial.attacks):
        raise ContractBroken(
            "The model or a payload was not finite in float32, or a payload was malformed."
        )
    return outcome
