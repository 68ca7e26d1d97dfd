import numpy as np
import pytest
from helpers import QUICK, plan

import testbed
from testbed import InputError, Scenario
from testbed.scenario.dotted import with_value
from testbed.scenario.source import Source, bundled_scenarios


def parsed(path, text, **overrides):
    path.write_text(text, encoding="utf-8")
    return Scenario.of(Source.of(path, overrides).settings())


def test_every_key_is_optional(tmp_path):
    scenario = parsed(tmp_path / "defaults.yaml", "{}\n")
    assert scenario.seeds == [0, 1, 2, 3, 4] and scenario.training.learning_rate == 0.05
    assert (list(scenario.attacks), list(scenario.defenses)) == (["none"], ["fedavg"])


def test_the_learning_rate_follows_a_swept_optimiser():
    worlds = [trial.world for trial in plan(sweep={"training.optimizer": ["sgd", "adam"]}).trials]
    assert [world.training.learning_rate for world in worlds] == [0.05, 0.001]


def test_yaml_is_read_as_people_mean_it(tmp_path):
    scenario = parsed(tmp_path / "s.yaml", "\ufefftraining: {lr: 1e-3}\r\ndefenses: {no: mean}\r\n")
    assert scenario.training.lr == 0.001 and "no" in scenario.defenses


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: [0]\nattack: {}", r"line 2: attack: unknown key 'attack'. Did you mean 'attacks'"),
        ("training:\n  rounds: 1\n  rounds: 2", r'line 3: .*duplicate key "rounds"'),
        (
            "training:\n  rounds: ten",
            r"line 2: training.rounds: should be a valid integer; found 'ten'",
        ),
        ("training: {rounds: true}", "valid integer"),
        ("training: {lr: .nan}", "finite"),
        ("training:\n\trounds: 1", "line 2: .*indent with spaces"),
        ("training:\n  epochs:\u00a01\n  rounds: 1", "no-break spaces"),
        ("training: 5", "should be a mapping"),
        ("- a\n- b", "a scenario is a mapping"),
        ("seeds: [1, 1]", "1 is listed twice"),
        ("seeds: []", "at least 1 item"),
        ("attacks:\n  a: lable_flip", "line 2: attacks.a: .*Did you mean 'label_flip'"),
        ("attacks: {a: median}", "among the defenses"),
        ("attacks: [label_flip]", "give each attack a label"),
        ("attacks: {none: label_flip}", "automatic control"),
        ("attacks:\n  a:\n    gaussian_noise:\n    std: 2", "Parameters go inside"),
        (
            "attacks:\n  a:\n    - label_flip\n    - gaussian_noise:\n        sdt: 2",
            r"line 5: .*'sdt'",
        ),
        (
            "defenses: {a: {top_k: {ratio: 10}}}",
            r"defenses.a.top_k.ratio: .*less than or equal to 1",
        ),
        ("defenses: {a: [quantize, quantize]}", "occurs twice"),
        ("data: {encoding: rot13}", "unknown encoding"),
        ("defenses: {a: [median, krum]}", "one aggregator"),
        ("defenses:\n  a: {krum: {f: 4}}", "line 2: .*at least 11 clients"),
        ("adversary: {select: biggest}", "'typical'.*or should be a valid list"),
        ("adversary: {select: [0, -1]}", "adversary.select.1: should be greater"),
        ("adversary: {clients: 3, select: [0]}", "Make the two agree"),
        ("adversary: {select: [10]}\nattacks: {a: label_flip}", "ids run from 0 to 9"),
        ("adversary: {clients: 11}\nattacks: {a: label_flip}", "only 10 clients"),
        ("federation: {per_round: 11}", "per_round: there are only 10"),
        ("federation: {clients: 9000}", "cannot share"),
        ("sweep: {training.round: [1]}", "Did you mean 'rounds'"),
        ("sweep: {seeds: [[0]]}", "cannot be swept"),
        ("attacks: {flip: label_flip}\nsweep: {attacks.flp.label_flip.share: [1]}", "mean 'flip'"),
        ("plugins: [absent.py]", "absent.py does not exist"),
        ("data: {source: absent.csv}", "line 1: data.source: no file matches"),
    ],
)
def test_bad_scenarios_name_the_file_the_place_and_the_cause(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=f"bad.yaml.*{message}"):
        testbed.run(tmp_path / "bad.yaml", engine="local")


@pytest.mark.parametrize(
    ("chain", "key", "expected"),
    [
        ("top_k", "defenses.a.1.top_k.ratio", [{"top_k": {"ratio": 7}}]),
        (["top_k", "mean"], "defenses.a.1.top_k.ratio", [{"top_k": {"ratio": 7}}, "mean"]),
        (["top_k", "top_k"], "defenses.a.1.1.top_k.ratio", ["top_k", {"top_k": {"ratio": 7}}]),
        ("top_k", "defenses.a.1", 7),
    ],
)
def test_dotted_keys_reach_into_chains_and_dotted_labels(chain, key, expected):
    spec = {"defenses": {"a.1": chain}}
    assert with_value(spec, key, 7) == {"defenses": {"a.1": expected}}
    assert spec == {"defenses": {"a.1": chain}}


def test_numpy_values_and_tuples_are_accepted_from_python():
    scenario = {"seeds": range(2), "sweep": {"training.lr": np.array([0.1, 0.2])}}
    parsed = Scenario.of(Source.of(scenario, {"adversary.clients": np.int64(1)}).settings())
    assert (parsed.seeds, parsed.adversary.count) == ([0, 1], 1)
    assert parsed.sweep == {"training.lr": [0.1, 0.2]}


def test_setting_a_swept_key_is_refused(tmp_path):
    with pytest.raises(InputError, match="is swept"):
        parsed(tmp_path / "s.yaml", "sweep: {training.rounds: [1, 2]}", **{"training.rounds": 5})


def test_paths_are_relative_to_the_file_and_names_are_not_paths(tmp_path):
    text = "data: {source: a.csv, test: b.csv}\nsweep: {data.source: [c/, nsl-kdd, synthetic]}"
    scenario = parsed(tmp_path / "s.yaml", text)
    assert (scenario.data.source, scenario.data.test) == (f"{tmp_path}/a.csv", f"{tmp_path}/b.csv")
    assert scenario.sweep["data.source"] == [f"{tmp_path}/c", "nsl-kdd", "synthetic"]


def test_a_plugin_cannot_take_a_built_in_name(tmp_path):
    code = "from testbed import Attack\n\nclass Mine(Attack, name='label_flip'): ..."
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(InputError, match=r"mine.py, line 3: .*both define"):
        parsed(tmp_path / "s.yaml", "plugins: [mine.py]")


def test_runs_that_a_sweep_leaves_unchanged_train_once():
    made = plan(
        attacks={"f": "label_flip"}, defenses={"k": "krum"}, sweep={"adversary.clients": [1, 2]}
    )
    assert (len(made.runs), len(made.trials)) == (8, 7)  # clean Krum differs by its f


def test_f_is_a_rounds_share_of_the_attackers_in_the_clean_twin_too():
    made = plan(federation={"per_round": 7}, defenses={"t": "trimmed_mean"})
    assert str(made.runs[-1].trial.pipeline.stages[0]) == "trimmed_mean(f=2)"


def attacked(select, attack="label_flip", clients=2):
    adversary = {"select": select, "clients": clients}
    made = plan(data={}, attacks={"a": attack}, adversary=adversary, seeds=list(range(12)))
    return [trial for trial in made.trials if trial.attacks]


def test_typical_attackers_hold_close_to_their_share():
    typical, random = ([t.attacker_share for t in attacked(s)] for s in ("typical", "random"))
    assert np.abs(np.array(typical) - 0.2).max() < 0.03 < np.std(random)


def test_largest_holders_and_listed_attackers():
    assert {trial.attackers for trial in attacked([7, 1])} == {frozenset({1, 7})}
    rare = {"rare_class_suppression": {"target": "Botnet"}}
    for select, label in (("largest", None), ("holders", "Botnet")):
        for trial in attacked(select, rare):
            data = trial.world.data
            counted = (
                np.ones(len(data.train))
                if not label
                else data.train.labels == data.schema.class_id(label)
            )
            held = [counted[shard].sum() for shard in trial.world.shards]
            assert sorted(held[client] for client in trial.attackers) == sorted(held)[-2:]


@pytest.mark.parametrize("name", bundled_scenarios())
def test_bundled_scenarios_run_on_anyones_data(name, flows):
    overrides = {"training.rounds": 2, "training.epochs": 1, "seeds": QUICK["seeds"]}
    results = testbed.run(name, data=flows, overrides=overrides, engine="local")
    assert set(results.runs.status) == {"ok"} and results.runs.defense.nunique() > 1


def test_absent_gpu_is_rejected():
    with pytest.raises(InputError, match=r"training\.device: there is no cuda:99"):
        plan(training={"device": "cuda:99"})


def test_whole_floats_are_accepted_for_integer_fields():
    attacks = {"b": {"backdoor": {"percentile": 90.0}}}
    scenario = Scenario.of({"attacks": attacks, "seeds": [1.0], "training": {"rounds": 1e2}})
    values = [scenario.attacks["b"][0].percentile, *scenario.seeds, scenario.training.rounds]
    assert values == [90, 1, 100] and set(map(type, values)) == {int}
    with pytest.raises(InputError, match="valid integer"):
        Scenario.of({"training": {"rounds": 2.5}})
