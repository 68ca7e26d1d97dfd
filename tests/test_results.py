import json

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, row, run
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import testbed
from testbed.results.metrics import class_scores, overall_scores
from testbed.results.statistics import estimate


@pytest.fixture(scope="module")
def results():
    return run(
        attacks={"flip": "label_flip"},
        defenses={"median": "median"},
        training={"rounds": 10},
        seeds=[2, 0, 1],
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=40))
def test_scores_agree_with_scikit_learn(pairs):
    truth, predicted = np.array([(0, 1), (1, 1), *pairs]).T
    confusion = metrics.confusion_matrix(truth, predicted, labels=range(5))
    present = np.unique(truth)
    expected = metrics.precision_recall_fscore_support(
        truth, predicted, labels=present, average=None, zero_division=0
    )
    for ours, theirs in zip(class_scores(confusion).values(), expected[:3], strict=True):
        assert ours[present] == pytest.approx(theirs) and np.isnan(ours[4])
    assert overall_scores(confusion, benign=1) == pytest.approx(
        {
            "macro_f1": expected[2].mean(),
            "accuracy": metrics.accuracy_score(truth, predicted),
            "binary_f1": metrics.f1_score(truth != 1, predicted != 1),
            "binary_accuracy": metrics.accuracy_score(truth != 1, predicted != 1),
        }
    )


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ([0.10, 0.11, 0.12], "measured"),
        ([-0.002, 0.001, 0.002], "no measurable difference"),
        ([0, 0, 0], "no measurable difference"),
        ([-0.1, 0.0, 0.2], "inconclusive"),
        ([0.3], "inconclusive"),
        ([0.1, 0.1, np.nan], None),
    ],
)
def test_verdicts(differences, verdict):
    assert estimate(differences).verdict == verdict


def test_differences_are_paired_by_seed_and_agree_with_scipy(results):
    f1 = results.runs.pivot(index="seed", columns=["attack", "defense"], values="macro_f1")
    cell = row(results.summary, "flip", "median")._asdict()
    for name, (first, second) in {
        "degradation": (("none", "median"), ("flip", "median")),
        "defense_cost": (("none", "fedavg"), ("none", "median")),
        "defense_gain": (("flip", "median"), ("flip", "fedavg")),
    }.items():
        interval = stats.ttest_rel(f1[first], f1[second]).confidence_interval()
        assert (cell[f"{name}_low"], cell[f"{name}_high"]) == pytest.approx(interval)


def test_scores_are_the_mean_of_the_last_rounds(results):
    keys = ["attack", "defense", "seed"]
    runs = results.runs.set_index(keys).sort_index()
    last = results.rounds.query("round > 8").groupby(keys).macro_f1.mean()
    assert runs.macro_f1.to_numpy() == pytest.approx(last.to_numpy())
    assert runs.macro_f1.to_numpy() == pytest.approx(
        results.classes.groupby(keys).f1.mean().to_numpy()
    )


def test_clean_success_is_measured_on_the_twin(results):
    runs = results.runs.set_index(["attack", "defense", "seed"]).sort_index()
    missed = 1 - runs.detection_rate
    assert runs.attack_success["flip"].to_numpy() == pytest.approx(missed["flip"].to_numpy())
    assert runs.attack_success_clean["flip"].to_numpy() == pytest.approx(missed["none"].to_numpy())


def test_a_sweep_compares_runs_within_each_value():
    results = run(
        attacks={"flip": "label_flip"},
        sweep={"federation.partition": ["iid", {"dirichlet": {"alpha": 0.1}}]},
    )
    assert results.summary["federation.partition"].nunique() == 2
    for _, point in results.summary.groupby("federation.partition"):
        assert row(point, "flip").degradation == row(point).macro_f1 - row(point, "flip").macro_f1
    assert results.runs.model_hash.nunique() == 4


def test_every_file_says_that_the_data_is_synthetic(tmp_path):
    results = testbed.run(QUICK, engine="local", out=tmp_path)
    for name in ("results", "summary", "classes", "rounds"):
        assert set(pd.read_csv(tmp_path / f"{name}.csv").dataset) == {"synthetic"}
    assert pd.read_csv(tmp_path / "results.csv").model_hash[0] == results.runs.model_hash[0]
    assert json.loads((tmp_path / "manifest.json").read_text())["data"][0]["synthetic"] is True


def test_the_manifests_scenario_gives_the_same_results(results):
    again = testbed.run(json.loads(json.dumps(results.manifest["scenario"])), engine="local")
    pd.testing.assert_frame_equal(again.runs, results.runs)


def test_earlier_results_are_moved_aside(tmp_path):
    testbed.run(QUICK, engine="local", out=tmp_path)
    first = (tmp_path / "results.csv").read_text()
    testbed.run(QUICK | {"seeds": [7]}, engine="local", out=tmp_path)
    assert (tmp_path / "earlier/1/results.csv").read_text() == first
    assert pd.read_csv(tmp_path / "results.csv").seed.tolist() == [7]


def test_someone_elses_files_are_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(testbed.InputError, match="did not write it"):
        testbed.run(QUICK, engine="local", out=tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_labels_stay_text(tmp_path, flows, capsys):
    flows["label"] = flows.label.replace({"DoS": "=1+1", "DDoS": "[red]x\x07"})
    scenario = QUICK | {"defenses": {"[/b]:cat:": "mean", "-x": "median"}}
    testbed.run(scenario, data=flows, engine="local", out=tmp_path, verbose=True)
    shown = capsys.readouterr().out
    assert "[red]x\\x07" in shown and "[/b]:cat:" in shown and "\x07" not in shown
    assert "'=1+1" in set(pd.read_csv(tmp_path / "classes.csv")["class"])
    assert "'-x" in set(pd.read_csv(tmp_path / "summary.csv").defense)


def test_a_link_turns_the_longest_payloads_into_seconds():
    link = {"upload_mbps": 2, "download_mbps": 8}
    results = run(link=link, sweep={"link.upload_mbps": [2, 4]})
    size = 4 * results.manifest["resolved"][0]["parameters"]
    expected = [3 * 8e-6 * ((size + 5) / upload + size / 8) for upload in (2, 4)]
    assert results.runs.link_seconds.tolist() == pytest.approx(expected)
    assert run().runs.link_seconds.isna().all()


def test_rounds_to_a_target_are_left_empty_unless_every_seed_gets_there():
    scenario = {"seeds": [0, 1], "training": {"rounds": 8}}
    best = run(**scenario).rounds.groupby("seed").macro_f1.max()
    results = run(**scenario, sweep={"target.macro_f1": [best.min(), best.max()]})
    reached = results.rounds[results.rounds.macro_f1 >= best.min()].groupby("seed")["round"].min()
    assert results.summary.reached_target.tolist() == [2, 1]
    assert results.summary.rounds_to_target[0] == reached.mean()
    assert np.isnan(results.summary.rounds_to_target[1])


def test_references_train_without_a_federation():
    results = run(references=["centralised", "local_only"], attacks={"flip": "label_flip"})
    runs = results.runs
    assert runs.attack.tolist() == ["none"] * 3 + ["flip"]
    centralised, local = (row(runs, defense=name) for name in ("centralised", "local_only"))
    assert centralised.macro_f1 > row(runs).macro_f1 > local.macro_f1
    assert runs.bytes_up.isna().tolist() == [False, True, True, False]
    assert results.classes.query("defense == 'local_only'").f1.mean() == pytest.approx(
        local.macro_f1
    )


def test_with_one_client_both_references_are_fedavg():
    scenario = {"federation": {"clients": 1}, "adversary": {"clients": 0}}
    runs = run(**scenario, references=["centralised", "local_only"]).runs
    assert len(runs) == 3 and runs.model_hash.nunique() == 1


def test_the_total_loss_is_the_defenses_cost_and_the_attacks_together():
    summary = run(attacks={"flip": "label_flip"}, defenses={"median": "median"}).summary
    cell = row(summary, "flip", "median")
    assert cell.total_loss == pytest.approx(cell.degradation + cell.defense_cost)
