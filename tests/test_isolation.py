"""A plugin can neither change what runs share, nor see more than its threat model allows."""

import os
import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import QUICK, plan, row, run, view_of
from test_resume import trained

import testbed
from testbed import Adjuster, Attack, Goal, InputError, Layout


def test_writes_to_rows_leave_the_controls_unchanged():
    class Vandal(Attack, name="test_vandal"):
        def prepare(self, schema, train):
            train.labels[:] = 0
            return self

        def goal(self, schema, test):
            test.features[:], test.labels[:] = 0, 0
            return Goal(~np.eye(len(schema.classes), dtype=bool))

    class TorchVandal(Adjuster, name="test_torch_vandal"):
        def adjust(self, update, client):
            torch.from_numpy(client.rows.features).zero_()
            client.layout.class_rows.zero_()
            return update

    with warnings.catch_warnings(action="ignore"):
        runs = run(attacks={"a": Vandal()}, defenses={"d": TorchVandal(), "c": "class_aware"}).runs
    expected = run(defenses={"c": "class_aware"}).runs
    for defense in ("fedavg", "c"):
        actual, control = row(runs, defense=defense), row(expected, defense=defense)
        assert (actual.model_hash, actual.macro_f1) == (control.model_hash, control.macro_f1)


@pytest.mark.parametrize(
    "write",
    [
        lambda schema: schema.classes.reverse(),
        lambda schema: schema.numeric.clear(),
        lambda schema: schema.feature("Flow Duration").percentiles.pop(),
        lambda schema: schema.rare.fill(True),
        lambda schema: schema.bounds.fill(0),
    ],
)
def test_write_to_schema_is_rejected(write):
    class Vandal(Attack, name="test_vandal"):
        def goal(self, schema, test):
            write(schema)

    with pytest.raises(InputError, match="read-only"):
        plan(attacks={"a": Vandal()})


@pytest.mark.parametrize("select", ["typical", "holders"])
def test_knows_own_limits_prepare_and_edge_case_to_attackers_rows(select):
    seen = []

    class Spy(Attack, name="test_row_spy"):
        def prepare(self, schema, train):
            seen.append({features.tobytes() for features in train.features})
            return self

        def tamper(self, payload):
            return payload

    adversary = {"knows": "own", "clients": 3, "select": select}
    attacks = {"a": [{"edge_case": {"tail": 0.2}}, Spy()]}
    trials = [
        t for t in plan(adversary=adversary, attacks=attacks, seeds=[0, 1]).trials if t.attacks
    ]
    real_rows = {features.tobytes() for features in trials[0].world.data.train.features}
    for trial, prepared_on in zip(trials, [s for s in seen if s & real_rows], strict=True):
        data, shards = trial.world.data, [trial.world.shards[c] for c in trial.attackers]
        own = {features.tobytes() for features in data.train.features[np.concatenate(shards)]}
        rows = data.train[shards[0]]
        poisoned = trial.attacks[0].poison(rows, data.schema, np.random.default_rng(0))
        assert len(poisoned) > len(rows) and {f.tobytes() for f in poisoned.features} <= own
        assert prepared_on == own


def test_threat_model_states_access_to_all_rows_and_knows_changes_identity(tmp_path):
    scenario = {"attacks": {"a": {"edge_case": {"tail": 0.2, "feature": "Flow Duration"}}}}
    results = trained(scenario, tmp_path)[1]
    assert "every client's training rows" in results.manifest["threat_models"]["edge_case"]["Knows"]
    assert trained(scenario | {"adversary": {"knows": "own"}}, tmp_path)[0] == 1


@pytest.mark.parametrize("name", ["backdoor", "edge_case", "model_replacement"])
def test_boost_scales_parameters_and_not_buffers(name):
    view = view_of(torch.ones(2, 5), layout=Layout(((2,), (3,)), buffers=1))
    assert Attack.from_spec({name: {"boost": 10}}).craft(view).tolist() == [[1, 1, 10, 10, 10]] * 2


def test_boosted_backdoor_does_not_diverge_batch_norm():
    scenario = {"model": {"mlp": {"hidden": [128, 64], "batch_norm": True}}, "data": {}}
    scenario |= {"training": {"rounds": 15}, "adversary": {"clients": 2}, "references": []}
    assert set(run(**scenario, attacks={"a": {"backdoor": {"boost": 10}}}).runs.status) == {"ok"}


def test_non_finite_output_is_not_backdoor_success():
    runs = run(attacks={"a": ["backdoor", {"malformed": {"fault": "huge"}}]}).runs
    assert (row(runs, "a").status, row(runs, "a").attack_success) == ("diverged", 0)


PLUGIN = """
import importlib, importlib.util, pathlib
from testbed import Adjuster
{setup}
class Scale(Adjuster, name="test_loaded_{name}"):
    file: str = ""
    def adjust(self, update, client):
        return update * {factor}
"""
LOADERS = {
    "statement": ("from factors import FACTOR", "FACTOR"),
    "literal": ("", "importlib.import_module('factors').FACTOR"),
    "computed": ("NAME = 'factors'", "importlib.import_module(NAME).FACTOR"),
    "alias": ("from importlib import import_module as load", "load('factors').FACTOR"),
    "glob": ("import glob", "float(pathlib.Path(glob.glob(self.file)[0]).read_text().split()[-1])"),
    "path": (
        "spec = importlib.util.spec_from_file_location('x', __file__.replace('mine', 'factors'))\n"
        "spec.loader.exec_module(module := importlib.util.module_from_spec(spec))",
        "module.FACTOR",
    ),
    "parameter": ("", "float(pathlib.Path(self.file).read_text().split()[-1])"),
}


@pytest.mark.parametrize("name", LOADERS)
def test_edit_to_file_that_plugin_loads_retrains(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (setup, factor), helper = LOADERS[name], tmp_path / "factors.py"
    (tmp_path / "mine.py").write_text(PLUGIN.format(name=name, setup=setup, factor=factor))
    file = {"parameter": helper, "glob": tmp_path / "fact*.py"}.get(name, "")
    stage = {f"test_loaded_{name}": {"file": str(file)}}
    scenario = {"plugins": [str(tmp_path / "mine.py")], "defenses": {"mine": stage}}
    hashes = []
    for value in (0.5, 0.7):
        helper.write_text(f"FACTOR = {value}")
        os.utime(helper, (0, 0))
        monkeypatch.delitem(sys.modules, "factors", raising=False)  # as in a new process
        hashes.append(row(trained(scenario, tmp_path / "out")[1].runs, defense="mine").model_hash)
    assert all(isinstance(each, str) for each in hashes) and hashes[0] != hashes[1]
    is_reusable = name not in ("computed", "alias", "path")
    assert trained(scenario, tmp_path / "out")[0] == (0 if is_reusable else 1)


def test_sibling_modules_with_one_name_are_not_confused(tmp_path, monkeypatch):
    """Each plugin imports `scales` through a module with a unique name."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    paths, hashes = [tmp_path / name / "mine.py" for name in "ab"], set()
    for index, path in enumerate(paths, 1):
        path.parent.mkdir()
        path.with_name("scales.py").write_text(f"FACTOR = {index}")
        path.with_name(f"helper_{index}.py").write_text("from scales import FACTOR")
        setup = f"from helper_{index} import FACTOR"
        path.write_text(PLUGIN.format(name=index, setup=setup, factor="FACTOR"))
        runs = run(plugins=[str(path)], defenses={"d": f"test_loaded_{index}"}).runs
        hashes.add(row(runs, defense="d").model_hash)
    assert len(hashes) == 2
    with pytest.raises(InputError, match="each import their own module 'scales'"):
        testbed.run(QUICK | {"plugins": paths}, engine="local")


def test_holders_can_be_selected_when_typical_clients_lack_attack_rows():
    trials = plan(
        attacks={"a": {"edge_case": {"tail": 0.2}}},
        adversary={"clients": 1, "knows": "own", "select": "holders"},
        federation={"clients": 8, "partition": {"k_classes": {"k": 1}}},
        data={"max_rows": 1500, "classes": "binary"},
        seeds=[0, 1, 2, 3],
    ).trials
    for trial in [trial for trial in trials if trial.attacks]:
        (attacker,), world = trial.attackers, trial.world
        assert world.data.schema.benign not in world.data.train.labels[world.shards[attacker]]
