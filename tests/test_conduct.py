"""Schedules, dropouts, and the record of whom a rule turned away."""

import numpy as np
import pytest
import torch
from helpers import plan, row, run

from testbed import Filter, InputError
from testbed.results.conduct import aftermath


class NotThese(Filter, name="test_not_these"):
    clients: list[int]

    def filter(self, updates):
        return updates.select(~torch.isin(updates.clients, torch.tensor(self.clients)))


def test_outside_its_schedule_an_attack_leaves_no_trace():
    schedule = {"start": 3, "stop": 6, "every": 2}
    attack = [{"label_flip": schedule}, {"inflated_examples": schedule}]
    results = run(training={"rounds": 8}, attacks={"a": attack}, defenses={"d": "fedcep"})
    clean, attacked = (
        results.rounds.query(f"attack == '{a}' and defense == 'd'") for a in ("none", "a")
    )
    assert attacked["round"][attacked.attacking].tolist() == [3, 5]
    assert clean.macro_f1.tolist()[:2] == attacked.macro_f1.tolist()[:2]
    assert clean.macro_f1.tolist()[2] != attacked.macro_f1.tolist()[2]
    assert row(results.runs, "a").rounds_after_attack == 3


@pytest.mark.parametrize(
    ("schedule", "message"),
    [({"start": 4}, "after the last round, 3"), ({"start": 2, "stop": 1}, "is after `stop`")],
)
def test_an_attack_that_would_never_act_is_refused(schedule, message):
    with pytest.raises(InputError, match=message):
        plan(attacks={"a": {"ipm": schedule}})


def test_recovery_and_lifespan_are_counted_from_the_last_attacked_round():
    lost, gained = np.array([0.7, 0.3, 0.01, 0.7, 0]), np.array([0.8, 0.7, 0.5, 0.3, 0.8])
    expected = {"rounds_after_attack": 4, "rounds_to_recover": 2, "lifespan": 3}
    assert aftermath(lost, gained) == expected
    assert np.isnan(list(aftermath(lost + 1, gained + 1).values())[1:]).all()


def test_only_an_attack_that_took_hold_and_stopped_has_a_lifespan():
    attacks = {
        "idle": {"disobey": {"stop": 3}},
        "loud": {"backdoor": {"stop": 3, "boost": 5}},
        "endless": {"backdoor": {"every": 2}},
    }
    runs = run(training={"rounds": 30}, attacks=attacks).runs.set_index("attack")
    assert (runs.lifespan["idle"], runs.rounds_to_recover["idle"]) == (0, 0)
    assert runs.lifespan.fillna(27)["loud"] > 0 and runs.rounds_after_attack.isna()["endless"]


def test_a_round_in_which_no_attacker_is_drawn_is_not_under_attack():
    attacks = {"once": {"sign_flip": {"start": 2, "stop": 2}}}
    results = run(federation={"per_round": 3}, attacks=attacks, seeds=[0, 1, 2, 3, 4, 5])
    clean, attacked = (results.runs.query(f"attack == '{name}'") for name in ("none", "once"))
    changed = clean.model_hash.to_numpy() != attacked.model_hash.to_numpy()
    assert attacked.attacked_rounds.tolist() == changed.tolist() and 0 < changed.sum() < 6
    assert row(results.summary, "once").outlasted_attack == changed.sum()


def test_the_shares_of_attackers_caught_and_of_honest_clients_turned_away():
    world = plan(data={}).trials[0].world
    rarest = [np.sum(world.data.train.labels[shard] == 7) for shard in world.shards]
    holder = int(np.argmax(rarest))
    caught, missed = [client for client in range(10) if client != holder][:2]
    results = run(
        data={},
        adversary={"select": [caught, missed]},
        attacks={"a": {"label_flip": {"start": 2}}},
        defenses={"d": NotThese(clients=[caught, holder]), "median": "median"},
    )
    attacked = row(results.runs, "a", "d")
    assert (attacked.attackers_caught, attacked.honest_turned_away) == (1 / 2, 1 / 8)
    assert attacked.rare_holders_turned_away > 1 / 8
    assert row(results.runs, "none", "d").honest_turned_away == 2 / 10
    assert np.isnan(row(results.runs, "a", "median").honest_turned_away)
    turned_away = results.rounds.query("defense == 'd'").turned_away
    assert set(turned_away) == {" ".join(map(str, sorted([caught, holder])))}


def test_dropouts_are_the_same_for_all_runs_and_cost_a_download_but_no_upload():
    results = run(federation={"dropout": 0.4}, training={"rounds": 10}, defenses={"krum": "krum"})
    plain, krum = (results.rounds.query(f"defense == '{name}'") for name in ("fedavg", "krum"))
    heard, size = plain.heard.str.split().str.len(), results.manifest["resolved"][0]["parameters"]
    assert plain.heard.tolist() == krum.heard.tolist() and 45 < heard.sum() < 75
    assert (plain.bytes_up == heard * (5 + 4 * size)).all() and (
        plain.bytes_down == 40 * size
    ).all()
    assert krum.held.tolist() == (heard < 7).tolist() and not plain.set_aside.any()


def test_absent_attackers_are_like_ones_set_aside_but_send_nothing():
    attacks = {"absent": "absent", "nan": "malformed", "cut": {"malformed": {"fault": "truncated"}}}
    runs = run(adversary={"clients": 3}, attacks=attacks, defenses={"krum": "krum"}).runs
    krum = runs[(runs.attack != "none") & (runs.defense == "krum")]
    assert krum.model_hash.nunique() == 1 and krum.set_aside.tolist() == [0, 9, 9]
    assert not krum.held.any() and 10 * row(runs, "absent").bytes_up == 7 * row(runs).bytes_up
