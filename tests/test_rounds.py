import numpy as np
import pytest
import torch
from helpers import plan, row, run

from testbed import Aggregator, Attack, Claims, EngineError, Filter, OwnUpdates
from testbed.federation.clients import Clients
from testbed.federation.messages import EXAMINER
from testbed.federation.rounds import Cohort


class Constant(Attack, name="test_constant"):
    value: str

    def craft(self, view: OwnUpdates):
        return torch.full_like(view.model, float(self.value))


class FalseCount(Attack, name="test_false_count"):
    examples: str

    def forge(self, claims, schema):
        return Claims(float(self.examples), claims.reports)


class BadLabels(Attack, name="test_bad_labels"):
    def poison(self, rows, schema, rng):
        rows.labels[:] = 99
        return rows


class Nobody(Filter, name="test_nobody"):
    def filter(self, updates):
        return updates[torch.zeros(len(updates), dtype=torch.bool)]


class Crashing(Aggregator, name="test_crashing"):
    def aggregate(self, updates):
        raise RuntimeError("my own bug")


def test_controls_are_added_and_a_run_is_the_same_alone_and_in_a_grid():
    attacks = {"flip": "label_flip", "noise": "gaussian_noise", "door": "backdoor"}
    defenses = {"krum": "krum", "small": ["top_k", "quantize", "class_aware"]}
    grid = run(attacks=attacks, defenses=defenses, seeds=[3, 0]).runs
    assert len(grid) == 4 * 3 * 2 and grid[grid.defense != "krum"].model_hash.is_unique
    alone = run(attacks={"x": "gaussian_noise"}, defenses={"y": defenses["small"]}).runs
    assert row(alone, "x", "y").model_hash == row(grid[grid.seed == 0], "noise", "small").model_hash


def test_twins_differ_only_by_the_attack():
    runs = run(attacks={"idle": {"backdoor": {"boost": 1.0}}}, adversary={"clients": 0}).runs
    assert row(runs, "idle").model_hash == row(runs).model_hash
    assert row(runs, "idle").attack_success == row(runs, "idle").attack_success_clean


def test_bytes_are_those_of_the_payloads():
    scenario = {"federation": {"per_round": 4}, "attacks": {"noise": "gaussian_noise"}}
    results = run(**scenario, defenses={"aware": "class_aware", "top": "top_k"})
    size, messages = results.manifest["resolved"][0]["parameters"], 3 * 4
    plain = row(results.runs)
    assert (plain.bytes_down, plain.bytes_up) == (messages * 4 * size, messages * (5 + 4 * size))
    assert row(results.runs, defense="aware").bytes_up == plain.bytes_up + messages * 4 * 8
    # The attackers' raw updates go to the adversary, not to the server, and are not counted.
    assert row(results.runs, "noise", "top").bytes_up < plain.bytes_up / 7


@pytest.mark.parametrize(
    "attack",
    [Constant(value="nan"), Constant(value="inf")]
    + [FalseCount(examples=count) for count in ("0", "-299", "nan")],
)
def test_unusable_payloads_are_set_aside(attack):
    runs = run(attacks={"bad": attack}, defenses={"krum": {"krum": {"f": 3}}}).runs
    attacked = runs[runs.attack == "bad"]
    assert attacked[["status", "set_aside", "held"]].to_numpy().tolist() == [["ok", 6, 0]] * 2


def test_a_diverged_run_is_scored_as_useless_and_stays_in_the_averages():
    results = run(attacks={"huge": Constant(value="1e30")}, defenses={"median": "median"})
    broken = row(results.runs, "huge")
    assert (broken.status, broken.detection_rate, broken.false_alarm_rate) == ("diverged", 0, 0)
    assert row(results.summary, "huge").degradation == row(results.runs).macro_f1 - broken.macro_f1
    assert row(results.runs, "huge", "median").status == "ok"


def test_a_run_whose_clients_all_overflow_is_not_called_ok():
    assert row(run(training={"rounds": 3, "lr": 1e20, "epochs": 3}).runs).status == "diverged"


def test_with_nobody_left_the_model_stays_put():
    results = run(defenses={"nobody": Nobody()})
    assert row(results.runs, defense="nobody").held == 3
    assert results.rounds.query("defense == 'nobody'").macro_f1.nunique() == 1


def test_a_plugin_that_raises_fails_only_its_own_runs():
    results = run(
        attacks={"bad": BadLabels()},
        defenses={"crash": Crashing()},
        seeds=[0, 1],
        allow_failures=True,
    )
    runs = results.runs
    assert (runs.status == "ok").tolist() == (
        (runs.attack == "none") & (runs.defense == "fedavg")
    ).tolist()
    assert "my own bug" in row(runs[runs.seed == 0], defense="crash").error
    assert "valid inputs and labels" in row(runs[runs.seed == 0], "bad").error
    assert row(runs[runs.seed == 0]).model_hash == row(run().runs).model_hash
    assert results.summary.degradation_verdict.isna().all()


def test_a_rule_that_cannot_meet_the_default_f_is_inapplicable():
    runs = run(adversary={"clients": 4}, defenses={"krum": "krum"}).runs
    krum = row(runs, defense="krum")
    assert krum.status == "inapplicable" and "at least 11 clients" in krum.error
    assert np.isnan(krum.macro_f1) and row(runs).status == "ok"


def test_a_missing_reply_is_never_averaged_over():
    trials = plan().trials
    cohort = Cohort(trials)
    with pytest.raises(EngineError):
        cohort.absorb(Clients(trials).serve(cohort.requests())[1:])


def test_sampling_changes_by_round():
    trials = plan(federation={"per_round": 3}).trials
    cohort, clients, samples = Cohort(trials), Clients(trials), set()
    while not cohort.finished:
        requests = cohort.requests()
        samples.add(frozenset(request.client for request in requests) - {EXAMINER})
        cohort.absorb(clients.serve(requests))
    assert sorted(map(len, samples)) == [0, 3, 3, 3]


def test_robust_rules_withstand_noise_that_ruins_fedavg():
    defenses = {name: name for name in ("norm_clip", "median", "trimmed_mean", "multi_krum")}
    summary = run(
        data={},
        training={"rounds": 15},
        attacks={"noise": {"gaussian_noise": {"std": 5}}},
        defenses=defenses,
    ).summary
    assert all(row(summary, "noise", name).defense_gain > 0.1 for name in defenses)
