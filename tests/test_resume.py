import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import QUICK, plan, run
from test_catalogue import built_in

import testbed
from testbed import journal
from testbed.data import synthetic
from testbed.engines.driver import drive
from testbed.engines.local import LocalEngine
from testbed.journal import sources, trees
from testbed.results.folder import claimed
from testbed.scenario.source import Source

TINY = QUICK | {"data": {"max_rows": 500}, "model": {"mlp": {"hidden": [8]}}}
PLUGIN = """
from testbed import Adjuster
class Scale(Adjuster, name="test_resumed"):
    def adjust(self, update, client):
        return update * 0.5
"""
CHECKPOINTING = """
import sys, testbed, testbed.journal
testbed.journal.CHECKPOINT_SECONDS = 0
testbed.run(eval(sys.argv[1]), out=sys.argv[2], engine="local")
"""


class Counting(LocalEngine):
    def __init__(self, stop_after=None):
        self.trained, self.rounds, self._stop_after = [], [], stop_after
        self.rounds_of_trials = 0

    def start(self, cohorts, deadline):
        self.trained = [trial for cohort in cohorts for trial in cohort]
        super().start(cohorts, deadline)

    def send(self, lane, requests):
        if len(self.rounds) == self._stop_after:
            raise KeyboardInterrupt
        self.rounds.append(requests[0].round)
        self.rounds_of_trials += len(requests[-1].payloads)
        super().send(lane, requests)


def trained(scenario, out, **options):
    engine = Counting()
    results = testbed.run(TINY | scenario, out=out, engine=engine, **options)
    return len(engine.trained), results


def test_only_what_is_missing_or_changed_is_trained(tmp_path):
    scenario = {"attacks": {"flip": "label_flip"}, "defenses": {"a": "median"}}
    count, first = trained(scenario, tmp_path)
    again, same = trained(scenario, tmp_path)
    assert (count, again) == (4, 0) and same.runs.equals(first.runs)
    assert not (tmp_path / "earlier").exists()
    more = scenario | {"defenses": {"renamed": "median", "b": "mean"}}
    count, results = trained(more, tmp_path)
    assert count == 2 and results.runs.equals(run(**TINY | more).runs)
    assert testbed.Results.read(tmp_path / "earlier/1").runs.model_hash.equals(
        first.runs.model_hash
    )
    assert trained(scenario, tmp_path)[0] == 0


@pytest.mark.parametrize(
    "change",
    [
        {"training.lr": 0.01},
        {"training.rounds": 4},
        {"federation.dropout": 0.01},
        {"federation.per_round": 9},
        {"federation.partition": "iid"},
        {"data.split_seed": 1},
        {"model.mlp.hidden": [9]},
        {"adversary.select": [0, 1]},
        {"adversary.clients": 1},
        {"attacks.flip.label_flip.share": 0.5},
        {"seeds": [1]},
    ],
    ids=str,
)
def test_any_setting_that_matters_changes_a_runs_identity(change):
    def identity(overrides):
        spec = TINY | {"attacks": {"flip": "label_flip"}}
        trial = plan(**Source.of(spec, overrides).settings()).trials[-1]
        return journal.identities([trial])[trial.id]

    assert identity({}) == identity({}) != identity(change)


def test_changed_data_or_code_is_never_reused(tmp_path, flows, monkeypatch):
    out, plugin, helper = tmp_path / "out", tmp_path / "mine.py", tmp_path / "test_helper.py"
    scenario = {"plugins": [str(plugin)], "defenses": {"mine": "test_resumed"}}
    plugin.write_text(PLUGIN)
    assert [trained(scenario, out, data=flows)[0] for _ in range(2)] == [2, 0]
    assert trained(scenario, out, data=flows.assign(rate=flows.rate + 1))[0] == 2

    before = trained(scenario, out, data=flows)[1].runs.model_hash[1]
    plugin.write_text(PLUGIN.replace("0.5", "0.7"))
    count, results = trained(scenario, out, data=flows)
    assert count == 1 and results.runs.model_hash[1] != before

    monkeypatch.syspath_prepend(tmp_path)
    plugin.write_text(f"from test_helper import FACTOR\n{PLUGIN}")
    for factor, counts in [(1, [1, 0]), (2, [1, 0])]:
        helper.write_text(f"FACTOR = {factor}")
        os.utime(helper, (0, 0))
        assert [trained(scenario, out, data=flows)[0] for _ in range(2)] == counts
    helper.touch()  # so this process may hold an older version
    assert [trained(scenario, out, data=flows)[0] for _ in range(2)] == [1, 1]

    core = sources.core_files()
    assert any(path.name == "trainer.py" for path in core)
    monkeypatch.setattr(sources, "core_files", lambda: core[1:])
    assert trained({}, out, data=flows)[0] == 1


def test_a_plugin_that_looks_up_another_depends_on_it(tmp_path):
    inner, outer = tmp_path / "inner.v2.py", tmp_path / "outer.py"
    lookup = 'Adjuster.from_spec("test_inner").adjust(update, client)'
    outer.write_text(PLUGIN.replace("update * 0.5", lookup).replace("resumed", "outer"))
    scenario = {"plugins": [str(inner), str(outer)], "defenses": {"o": "test_outer"}}
    counts = []
    for factor in ("0.5", "0.5", "0.7"):
        inner.write_text(PLUGIN.replace("0.5", factor).replace("resumed", "inner"))
        counts.append(trained(scenario, tmp_path / "out")[0])
    assert counts == [2, 0, 1]


def test_a_component_within_another_is_part_of_its_spec():
    class Within(testbed.Filter, name="test_within"):
        inner: testbed.Defense

        def filter(self, updates):
            return updates

    specs = [Within(inner=testbed.Defense.from_spec(n)).to_spec() for n in ("mean", "fedavg")]
    assert specs[0] != specs[1]


def test_a_class_that_no_file_defines_and_a_failure_are_trained_each_time(tmp_path):
    for factor in (0.5, 0.7):

        class Local(testbed.Adjuster, name="test_local"):
            def adjust(self, update, client, factor=factor):
                return update * factor

        count, _ = trained({"defenses": {"d": Local()}}, tmp_path)
    assert count == 1
    broken = {"attacks": {"a": "label_flip"}, "adversary": {"clients": 1}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(testbed.Attack.named("label_flip"), "poison", lambda *_: 1 / 0)
        assert trained(broken, tmp_path)[1].runs.status[1] == "failed"
    assert trained(broken, tmp_path)[1].runs.status[1] == "ok"


def test_every_built_in_goes_on_from_a_checkpoint_to_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "CHECKPOINT_SECONDS", 0)
    special = {"error_feedback": ["top_k", "error_feedback"], "fcvae": {"fcvae": {"epochs": 1}}}
    special["creff"] = {"creff": {"matching_steps": 2, "epochs": 2}}
    special["class_aware"] = ["class_aware", "centered_clipping"]
    special["centroid_distillation"] = {"centroid_distillation": {"start": 2}}
    shared = TINY | {"federation": {"clients": 8, "per_round": 7}, "training": {"rounds": 6}}
    shared["adversary"] = {"clients": 1}
    attacks = {n: n for n in sorted(built_in(testbed.Attack)) if n not in ("false_counts",)}
    attacks["rare_class_suppression"] = {"rare_class_suppression": {"target": "DoS"}}
    defenses = {name: special.get(name, name) for name in sorted(built_in(testbed.Defense))}
    for scenario in (shared | {"attacks": attacks}, shared | {"defenses": defenses}):
        trials = plan(**scenario).trials
        drive(trials, LocalEngine(), expected := journal.Journal(), lambda _: None, 60)
        stored, rounds = journal.StoredJournal(tmp_path, trials), 0
        while missing := [trial for trial in trials if not stored.is_finished(trial)]:
            with pytest.raises(KeyboardInterrupt):
                drive(missing, Counting(stop_after=2), stored, lambda _: None, 60)
                raise KeyboardInterrupt
            assert (rounds := rounds + 1) < 60
        for trial in trials:
            assert (
                stored.outcome(trial).model_hash == expected.outcome(trial).model_hash is not None
            )
            assert [r.traffic for r in stored.outcome(trial).rounds] == [
                r.traffic for r in expected.outcome(trial).rounds
            ]
    assert not list(tmp_path.glob("*partial*"))


def test_killing_the_command_changes_nothing(tmp_path):
    defenses = {"ef": ["top_k", "error_feedback"], "cep": "fedcep", "scaffold": "scaffold"}
    scenario = TINY | {"defenses": defenses, "training": {"rounds": 25}}
    command = [sys.executable, "-c", CHECKPOINTING, repr(scenario), tmp_path]
    for delay in np.random.default_rng(0).uniform(0, 0.3, 3):
        began = time.time()
        with subprocess.Popen(command) as study:
            saved = (tmp_path / ".testbed").glob
            while study.poll() is None and not any(written(p) > began for p in saved("*partial*")):
                time.sleep(0.01)
            time.sleep(delay)
            study.send_signal(signal.SIGKILL)
    engine = Counting()
    resumed = testbed.run(scenario, out=tmp_path, engine=engine)
    assert engine.rounds_of_trials < 4 * 25 and resumed.runs.equals(run(**scenario).runs)
    assert not list(tmp_path.rglob("*.writing"))


def written(path):
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0


@pytest.mark.parametrize("spoil", [lambda data: data[:-9], lambda data: data[:-900] + bytes(900)])
def test_a_damaged_file_is_trained_again(tmp_path, spoil):
    _, first = trained({}, tmp_path)
    (stored,) = tmp_path.glob(".testbed/*.safetensors")
    stored.write_bytes(spoil(stored.read_bytes()))
    count, again = trained({}, tmp_path)
    assert count == 1 and again.runs.equals(first.runs)


def test_trees_come_back_as_they_were_and_hold_no_objects():
    tree = {
        "a": {1: b"", "dict": [None, 0.1, True, b"x"]},
        "t": torch.eye(3).T[1],
        "n": np.arange(2),
    }
    again = trees.decode(trees.encode(tree))
    assert repr(again) == repr(tree)
    with pytest.raises(TypeError):
        trees.encode({"a": object()})


def test_a_folder_takes_one_command_at_a_time(tmp_path):
    with claimed(tmp_path), pytest.raises(testbed.InputError, match="another testbed command"):
        trained({}, tmp_path)
    assert trained({}, tmp_path)[0] == 1


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(testbed.InputError, match=r"thesis\.tex exists"):
        trained({}, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_full_disk_gets_a_message_and_spoils_nothing(tmp_path, monkeypatch):
    _, first = trained({}, tmp_path)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(testbed.EngineError, match="No space left"):
        patch.setattr(os, "fsync", full)
        trained({"seeds": [0, 1]}, tmp_path)
    assert testbed.Results.read(tmp_path).runs.model_hash.equals(first.runs.model_hash)
    assert trained({"seeds": [0, 1]}, tmp_path)[0] == 1


def test_a_folder_of_format_version_1_opens_whole():
    results = testbed.Results.read(folder := Path(__file__).with_name("stored") / "version_1")
    assert results.runs.status.tolist() == ["ok"] * 12 and results.runs.macro_f1.gt(0).all()
    assert all(len(table) for table in (results.confusions, results.partition, results.divergences))
    assert "multi_krum" in results.to_html()
    assert any("count distinct rows, not flows" in note for note in results.notes)
    detector, flows = (
        testbed.Detector.load(folder / results.runs.model_file[0]),
        synthetic.generate(),
    )
    assert (
        detector.encode(flows)[:, detector.inputs.index("Protocol=udp")].sum()
        == (flows.Protocol == "udp").sum()
    )
    assert detector.benign == "Benign" and set(detector.predict(flows)) <= set(detector.classes)
