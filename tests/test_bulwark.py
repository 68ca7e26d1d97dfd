"""Each of bulwark's parts does its own job, and the attacks that know it use what they know."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import defended, pipeline, plan, row, run, updates_of
from testbed_defenses.bulwark.root import root_of
from testbed_defenses.bulwark.triggers import completed, stamped

from testbed import Attack, Defense, InputError, OwnTraining
from testbed.engines.driver import run_here
from testbed.models.network import Output

SMALL = {"data": {"max_rows": 4000}, "training": {"rounds": 10, "batch_size": 32}}


@pytest.fixture(scope="module")
def data():
    return plan(data={}).datasets[0]


def served(data, matrix, **abilities):
    server = SimpleNamespace(rows=data.train, schema=data.schema, **abilities)
    return updates_of(matrix, _server=server, population=len(matrix))


def test_it_is_the_chain_that_its_docstring_gives():
    chain = [{"logit_adjust": {"tau": 0.35}}, "unlearn_triggers", "sign_balance", "norm_clip"]
    chain += ["earned_trust", {"server_momentum": {"beta": 0.9}}, "alarm_budget"]
    runs = run(defenses={"named": "bulwark", "written": chain}).runs
    assert row(runs, defense="named").model_hash == row(runs, defense="written").model_hash


def test_the_stages_share_one_small_root_set(data):
    updates = served(data, torch.zeros(3, 2))
    first = root_of(updates)
    updates.rng.random(9)
    second = root_of(updates.replace(memory={}))
    assert np.array_equal(first.attacks.features, second.attacks.features)
    held = np.bincount((first.attacks + first.benign).labels)
    assert (held > 0).all() and (held <= np.ceil(np.array(data.schema.train_counts) / 4)).all()
    assert len(first.attacks) < 100 + len(held) and len(first.benign) <= 500


def test_the_search_finds_a_planted_trigger(data):
    planted = list(data.schema.numeric.values())[1:3]
    places = [feature.position for feature in planted]
    tops = [feature.encode(feature.percentiles[80]) for feature in planted]

    def margins(inputs):
        return (inputs[..., places] >= tops).sum(axis=-1).astype(np.float32)

    inputs, rng = data.train.features[:4], np.random.default_rng(0)
    found = completed(np.zeros(4, np.float32), inputs, margins, data.schema, rng)
    assert (margins(stamped(inputs, np.tile(found, (4, 1)))) == 2).all()


def test_trust_is_earned_over_rounds_and_capped(data):
    memories, own = {"earned_trust": {}}, torch.tensor([1.0, 0, 0, 0])
    loyal = torch.tensor([[1.0, 0, 0, 0], [1, 9, 0, 0], [1, 0, 9, 0], [-1, 0, 0, 1]])
    for _ in range(10):
        change = defended(["earned_trust"], served(data, loyal, train=lambda *_: own), memories)
    assert torch.allclose(change, loyal[:3].mean(dim=0))
    loyal[3, 0] = 1
    change = defended(["earned_trust"], served(data, loyal, train=lambda *_: own), memories)
    assert change[3] == 0


def test_a_push_on_every_weight_is_turned_away_and_zeros_do_not_count():
    matrix = torch.tensor(np.random.default_rng(0).normal(size=(6, 1000)))
    matrix[0] += 0.6
    matrix[1] -= 0.6
    matrix[2, 300:] = 0
    assert Defense.from_spec("sign_balance").filter(updates_of(matrix)).clients.tolist() == [
        2,
        3,
        4,
        5,
    ]


def test_the_alarm_budget_shifts_just_enough(data):
    classes, stage = len(data.schema.classes), Defense.from_spec({"alarm_budget": {"rate": 0.1}})

    def infer(weights, inputs):
        logits = torch.zeros(len(inputs), classes) + weights
        logits[:, data.schema.benign] += torch.tensor(inputs).sum(dim=1) - 3
        return Output(None, logits)

    updates = served(data, torch.zeros(3, classes), infer=infer)
    stage.step(updates.model, updates)
    context = SimpleNamespace(schema=data.schema, memory=updates.memory)
    logits = infer(
        stage.deploy(torch.zeros(classes), None, context), root_of(updates).benign.features
    ).logits
    assert (logits.argmax(dim=1) != data.schema.benign).float().mean() == pytest.approx(
        0.1, abs=0.01
    )


@pytest.mark.parametrize(("span", "expected"), [(0, 10), (1, (1 + 3 + 6 + 10) / 4)])
def test_the_alarm_budget_deploys_a_mean_of_the_models(data, span, expected):
    classes, stage = len(data.schema.classes), Defense.from_spec({"alarm_budget": {"span": span}})

    def never_alarmed(_, inputs):
        return Output(None, torch.eye(classes)[[data.schema.benign] * len(inputs)])

    updates, model = served(data, torch.zeros(3, classes), infer=never_alarmed), 0
    for round in range(1, 5):
        model += stage.step(torch.ones(classes) * round, updates.replace(round=round))
    context = SimpleNamespace(schema=data.schema, memory=updates.memory)
    assert stage.deploy(model, None, context).tolist() == pytest.approx([expected] * classes)


def test_a_little_evidence_in_every_round_outweighs_more_in_one(data):
    def infer(weights, inputs):
        logits = torch.zeros(len(inputs), len(data.schema.classes))
        logits[:, data.schema.benign] = weights * torch.tensor(inputs[:, 0] == 99) - 1
        return Output(None, logits)

    stage = Defense.from_spec({"unlearn_triggers": {"size": 1}})
    memory = {"triggers": torch.tensor([[1.0, 99]])}
    for burst in [0.0] * 9 + [6.0]:
        updates = served(data, torch.tensor([[2], [burst], [0], [0], [0]]), infer=infer)
        kept = stage.filter(updates.replace(f=2, memory=memory, rehearsal=True))
    assert kept.clients.tolist() == [1, 2, 3, 4]


def test_backdoored_clients_are_turned_away_and_the_broadcast_is_counted():
    attacks = {"a": ["backdoor", "disobey"]}
    runs = run(**SMALL, attacks=attacks, defenses={"d": "unlearn_triggers"}).runs
    found = row(runs, "a", "d")
    assert found.attackers_caught > 0.25 > 2 * found.honest_turned_away
    assert found.bytes_down > row(runs, "a").bytes_down


def prepared(data, spec):
    attack = Attack.from_spec(spec).prepare(data.schema, data.train)
    view = OwnTraining(None, None, 5, 50, None, data.schema, np.random.default_rng(0))
    return attack, view, [data.schema.feature(name).position for name in attack.trigger]


def relabelled(attack, view, data):
    rows = attack.poison_anew(data.train.copy(), view)
    return rows.features[rows.labels != data.train.labels]


def test_the_evasive_backdoor_lies_low_while_its_trigger_is_broadcast(data):
    attack, view, places = prepared(data, "evasive_backdoor")
    trigger = torch.tensor([[*(place + 1 for place in places), *[0.5] * len(places)]])
    exposed = replace(view, broadcasts={"unlearn_triggers": trigger})
    assert len(relabelled(attack, view, data)) and not len(relabelled(attack, exposed, data))
    assert len(relabelled(attack, replace(exposed, round=41), data))


def test_the_shifting_backdoor_takes_up_the_measured_trigger_last(data):
    attack, view, places = prepared(data, "shifting_backdoor")
    stamps = [
        (
            relabelled(attack, replace(view, round=round), data)[:, places]
            == data.schema.bounds[1, places]
        ).all()
        for round in (30, 40, 41, 50)
    ]
    assert stamps == [False, False, True, True]


def test_attackers_are_handed_the_broadcasts():
    seen = []

    class Reader(Attack, name="broadcast_reader"):
        def poison_anew(self, rows, view):
            seen.append(view.broadcasts["unlearn_triggers"].any().item())
            return rows

    made = plan(attacks={"a": Reader()}, defenses={"d": "unlearn_triggers"})
    assert not run_here(made.trials[-1], 60).error and seen == [False] * 2 + [True] * 4


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (["bulwark", "server_momentum"], "after server_momentum"),
        (["norm_clip", "bulwark"], "before norm_clip"),
        (["fedbn", "bulwark"], "global model"),
    ],
)
def test_chains_that_would_mislead_its_parts_are_refused(chain, message):
    with pytest.raises(InputError, match=message):
        pipeline(*chain)
