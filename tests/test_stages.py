"""The points at which a defense acts, and what the engine keeps for it."""

import numpy as np
import pytest
import torch
from helpers import plan, row, run

from testbed import (
    Adjuster,
    Broadcaster,
    Codec,
    Defense,
    Filter,
    InputError,
    MalformedPayload,
    Objective,
    Reporter,
    Robust,
    ServerStep,
)


class Tally(Reporter, Broadcaster, Filter, name="test_tally"):
    """Each client counts its turns, and so does the server."""

    def report_shape(self, schema, layout):
        return (2,)

    def report(self, trained, client):
        client.memory["turns"] = client.memory.get("turns", torch.tensor(0)) + 1
        return torch.stack([client.memory["turns"], client.broadcast])

    def broadcast_shape(self, schema, layout):
        return ()

    def broadcast(self, context):
        return torch.tensor(context.round * 10.0)

    def filter(self, updates):
        turns = updates.memory.setdefault("turns", torch.zeros(10))
        turns[updates.clients] += 1
        assert torch.equal(updates.reports[self.name][:, 0], turns[updates.clients])
        assert (updates.reports[self.name][:, 1] == updates.round * 10).all()
        return updates


class BadPenalty(Objective, name="test_bad_penalty"):
    def penalty(self, client):
        return lambda batch: batch.logits @ batch.logits[:1]


class BadMemory(Adjuster, name="test_bad_memory"):
    def adjust(self, update, client):
        client.memory["list"] = [1]
        return update


class BadReport(Reporter, name="test_bad_report"):
    def report_shape(self, schema, layout):
        return (2,)

    def report(self, trained, client):
        return torch.zeros(3)


class BadBroadcast(Broadcaster, name="test_bad_broadcast"):
    def broadcast_shape(self, schema, layout):
        return ()

    def broadcast(self, context):
        raise RuntimeError("my own bug")


class Jitter(Objective, name="test_jitter"):
    def penalty(self, client):
        return lambda batch: client.rng.random() * batch.features.mean()


class BadLevels(Codec, name="test_bad_levels"):
    def encode(self, packet, context):
        return packet.replace(values=packet.real_values())


class TooStrict(Codec, name="test_too_strict"):
    def encode(self, packet, context):
        return packet

    def enforce(self, packet, context):
        raise MalformedPayload("never good enough")


class Counting(Adjuster, Codec, name="test_counting"):
    def adjust(self, update, client):
        assert client.memory.get("encoded", 0) == client.round - 1
        client.memory["adjusted"] = torch.tensor(client.round)
        return update

    def encode(self, packet, context):
        assert context.memory["adjusted"] == context.round
        context.memory["encoded"] = context.memory.get("encoded", torch.tensor(0)) + 1
        return packet


class Picky(Robust, ServerStep, name="test_picky"):
    def fewest_clients(self, f):
        return 3 * f

    def step(self, change, updates):
        assert updates.f == self.f
        return change


class Idle(Defense, name="test_idle"):
    pass


def test_memories_are_by_run_and_client_and_outlast_rounds_sat_out():
    runs = run(
        federation={"per_round": 3},
        training={"rounds": 10},
        attacks={"flip": "label_flip"},
        defenses={"a": Tally(), "b": [Tally(), "median"]},
    ).runs
    assert runs.error.dropna().tolist() == [] and set(runs.status) == {"ok"}


def test_a_stage_that_raises_fails_only_its_own_runs():
    defenses = {
        "shapes cannot be multiplied": BadPenalty(),
        "must keep tensors": BadMemory(),
        "must be a tensor of shape": BadReport(),
        "my own bug": BadBroadcast(),
        "integer values": ["quantize", BadLevels()],
        "never good enough": TooStrict(),
    }
    runs, alone = (
        run(defenses=others | {"sound": Jitter()}, allow_failures=True).runs
        for others in (defenses, {})
    )
    assert row(runs, defense="sound").model_hash == row(alone, defense="sound").model_hash
    assert all(message in row(runs, defense=message).error for message in defenses)


def test_an_attacker_has_one_memory_which_trying_out_the_codecs_leaves_alone():
    runs = run(attacks={"a": "within_budget"}, defenses={"d": Counting()}).runs
    assert runs.error.dropna().tolist() == []


def test_a_server_step_has_its_own_f_and_precondition():
    assert set(run(defenses={"d": [Picky(f=3), "trimmed_mean"]}).runs.status) == {"ok"}
    with pytest.raises(InputError, match="needs at least 12"):
        plan(defenses={"d": Picky(f=4)})


def test_a_stage_that_acts_nowhere_is_refused():
    with pytest.raises(InputError, match="does nothing"):
        plan(defenses={"idle": Idle()})


@pytest.mark.parametrize(("distribution", "kurtosis"), [("gaussian", 3), ("laplace", 6)])
def test_privacy_noise_follows_clipping_and_differs_by_client(distribution, kurtosis):
    seen = []

    class Spy(Filter, name="test_noise_spy"):
        def filter(self, updates):
            seen.append(updates.matrix.numpy())
            return updates

    noise = {"privacy_noise": {"std": 1e-4, "bound": 1e-6, "distribution": distribution}}
    run(defenses={"noisy": [noise, Spy()]})
    noises = np.concatenate(seen) / 1e-4
    assert noises.std() == pytest.approx(1, rel=0.01)
    assert (noises**4).mean() == pytest.approx(kurtosis, rel=0.1)
    assert np.abs(np.triu(np.corrcoef(noises), 1)).max() < 0.05
