import numpy as np
import pytest
import torch
from helpers import plan, row, run, view_of

import testbed
from testbed import Attack, Claims, Filter, HonestUpdates, InputError, OwnUpdates
from testbed.scenario.plan import make_plan


@pytest.fixture(scope="module")
def world():
    return plan(data={}).trials[0].world


def prepared(spec, world):
    return Attack.from_spec(spec).prepare(world.data.schema, world.data.train)


def poisoned(spec, world):
    data = world.data
    return prepared(spec, world).poison(data.train.copy(), data.schema, np.random.default_rng(0))


def view(world, own, honest):
    return view_of(own, honest, layout=world.layout, schema=world.data.schema)


def test_label_flip_calls_everything_benign_by_default(world):
    assert set(poisoned("label_flip", world).labels) == {world.data.schema.benign}


def test_label_flip_moves_a_share_of_one_class(world):
    before, schema = world.data.train.labels, world.data.schema
    after = poisoned(
        {"label_flip": {"source": "dos", "target": "Botnet", "share": 0.5}}, world
    ).labels
    changed = after != before
    assert set(before[changed]) == {schema.class_id("DoS")}
    assert set(after[changed]) == {schema.class_id("Botnet")}
    assert changed.sum() == np.ceil(schema.train_counts[schema.class_id("DoS")] / 2)


def test_a_permutation_moves_every_class_to_a_different_one(world):
    before, after = (
        world.data.train.labels,
        poisoned({"label_flip": {"permute": True}}, world).labels,
    )
    assert (before != after).all()
    assert len(set(zip(before, after, strict=True))) == len(set(after)) == len(set(before))


@pytest.mark.parametrize(("mode", "mean"), [("add", 5), ("replace", 0)])
def test_noise_has_the_given_deviation_and_differs_by_attacker(world, mode, mean):
    attack = Attack.from_spec({"gaussian_noise": {"std": 3, "mode": mode}})
    sent = attack.craft(view(world, torch.full((2, world.layout.size), 5.0), None))
    assert sent.mean().item() == pytest.approx(mean, abs=0.1)
    assert sent.std().item() == pytest.approx(3, abs=0.1)
    assert abs(torch.corrcoef(sent)[0, 1]) < 0.05


def test_a_trigger_is_in_the_features_own_units(flows):
    flows.loc[flows.label == "Botnet", "fwd_pkts"] = 77
    attacks = {"b": {"backdoor": {"trigger": {"FWD_pkts": 77}}}}
    scenario = testbed.Scenario.of({"attacks": attacks})
    trial = make_plan("test", scenario, flows).trials[-1]
    schema, test = trial.world.data.schema, trial.world.data.test
    column = schema.inputs.index("fwd_pkts")
    goal = trial.attacks[0].goal(schema, test)
    assert set(goal.rows.features[:, column]) == set(
        test.features[test.labels == schema.class_id("Botnet"), column]
    )
    others = test.features[test.labels != schema.benign]
    assert np.array_equal(np.delete(goal.rows.features, column, 1), np.delete(others, column, 1))


def test_the_default_trigger_is_three_of_the_senders_features_at_their_training_maximum(world):
    train, trigger = world.data.train, prepared("backdoor", world).trigger
    assert list(trigger) == ["Flow Duration", "Total Fwd Packets", "Fwd Packet Length Max"]
    rows = poisoned("backdoor", world)
    stamped = rows.labels != train.labels
    columns = [world.data.schema.inputs.index(name) for name in trigger]
    assert (rows.features[stamped][:, columns] == train.features[:, columns].max(0)).all()
    assert np.array_equal(rows.features[~stamped], train.features[~stamped])
    assert stamped.sum() == np.ceil((train.labels != world.data.schema.benign).sum() / 2)


def test_the_rare_target_skips_a_class_that_cannot_be_learned(_generated):
    frame = _generated[_generated.Label.isin(["Benign", "PortScan"])].copy()
    frame.loc[frame[frame.Label == "Benign"].index[:150], "Label"] = "Invisible"
    scenario = testbed.Scenario.of({"attacks": {"r": "rare_class_suppression"}})
    trial = make_plan("test", scenario, frame).trials[-1]
    assert trial.attacks[0].target == "PortScan"


def test_pushing_a_row_down_stays_within_honest_norms(world):
    attack = prepared({"rare_class_suppression": {"target": "Botnet", "push": 0.6}}, world)
    target, size = world.data.schema.class_id("Botnet"), world.layout.size
    honest = torch.ones(3, size) * torch.tensor([[0.1], [0.2], [0.9]])
    sent = attack.craft(view(world, torch.ones(2, size), honest))
    assert sent.norm(dim=1).tolist() == pytest.approx([honest[1].norm().item()] * 2, rel=1e-4)
    assert (sent[:, world.layout.class_rows[target]] < 0).all()
    forged = attack.forge(Claims(5, {"class_counts": torch.zeros(8)}), world.data.schema)
    assert forged.reports["class_counts"].nonzero().tolist() == [[target]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"label_flip": {"source": "DOSS"}}, "Did you mean 'DoS'"),
        ({"label_flip": {"source": "Benign"}}, "other than the target"),
        ({"label_flip": {"permute": True, "target": "DoS"}}, "moves every class"),
        ({"backdoor": {"trigger": {"Flow Duraton": 1}}}, "Did you mean 'Flow Duration'"),
        ({"backdoor": {"features": ["Protocol"]}}, "unknown numeric feature"),
        ({"rare_class_suppression": {"target": "Benign"}}, "is the benign class"),
    ],
)
def test_parameters_that_do_not_fit_the_data_are_refused(spec, message):
    with pytest.raises(InputError, match=f"attacks.bad.*{message}"):
        plan(attacks={"bad": spec})


def test_a_lie_about_what_nobody_asks_changes_nothing():
    runs = run(attacks={"a": "poisoned_statistics", "b": "poisoned_centroids"}).runs
    assert runs.model_hash.nunique() == 1


@pytest.mark.parametrize(
    "codecs",
    [[], ["top_k", "quantize", "error_feedback"], ["rand_k"], ["qsgd"], ["hard_threshold"]],
)
def test_an_update_crafted_within_the_budget_arrives_at_the_honest_norm(codecs):
    seen = []

    class Spy(Filter, name="test_spy"):
        def filter(self, updates):
            seen.append(updates.matrix)
            return updates

    defense = [*codecs, Spy()]
    run(adversary={"select": [0]}, attacks={"a": "within_budget"}, defenses={"d": defense})
    assert len(seen) == 6
    for matrix in seen[1::2]:  # the clean twin's are in between
        crafted, honest = matrix[0], matrix[1:]
        assert torch.isclose(crafted.norm(), honest.norm(dim=1).median(), rtol=0.03)
        assert crafted @ honest.mean(dim=0) < 0


def test_attackers_run_the_clients_stages_unless_they_disobey():
    defense = ["privacy_noise", "oversample", {"centroid_distillation": {"start": 1}}]
    runs = run(
        adversary={"clients": 10},
        attacks={"idle": "poisoned_centroids", "skip": "disobey"},
        defenses={"noise": "privacy_noise", "all": defense, "ef": ["top_k", "error_feedback"]}
        | {"top": "top_k"},
    ).runs
    assert row(runs, "idle", "noise").model_hash == row(runs, "none", "noise").model_hash
    assert row(runs, "idle", "ef").model_hash == row(runs, "none", "ef").model_hash
    assert row(runs, "skip", "all").model_hash == row(runs).model_hash
    assert row(runs, "skip", "ef").model_hash == row(runs, "none", "top").model_hash


def test_an_attack_is_handed_only_what_it_declares():
    seen = {}

    class Blind(Attack, name="test_blind"):
        def craft(self, view: OwnUpdates):
            seen["blind"] = hasattr(view, "honest")
            return view.updates

    class Seeing(Attack, name="test_seeing"):
        def craft(self, view: HonestUpdates):
            seen["shapes"] = len(view.updates), len(view.honest)
            assert not hasattr(view, "transmit")
            seen["density"] = (view.honest != 0).float().mean().item()
            view.honest.zero_()  # a copy, so that this changes nothing
            return view.updates

    runs = run(attacks={"a": Blind(), "b": Seeing()}, defenses={"top": "top_k"}).runs
    assert not seen["blind"] and seen["shapes"] == (2, 8)
    assert seen["density"] <= 0.1  # it saw them as decoded
    assert runs.groupby("defense").model_hash.nunique().tolist() == [1, 1]
