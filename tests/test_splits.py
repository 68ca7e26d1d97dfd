"""Default splits and leaking columns must not flatter the model, and rates count flows."""

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, loaded
from test_known_data import made_up
from test_misreads import get_notes, get_test_classes

import testbed
from testbed import KnownData
from testbed.data import sheets


def count_shared_rows(data):
    train = {row.tobytes() for row in data.train.features}
    return sum(row.tobytes() in train for row in data.test.features)


def write_nsl_kdd(directory, **slices):
    frame = made_up("nsl-kdd", ["normal", "neptune", "satan"], rows=150).iloc[:, :43]
    for name, rows in {"KDDTrain+": slice(100), "KDDTest+": slice(100, None), **slices}.items():
        frame[rows].to_csv(directory / f"{name}.txt", index=False, header=False)


def test_publishers_split_is_default_and_pooling_is_stated(tmp_path):
    write_nsl_kdd(tmp_path, **{"KDDTest-21": slice(140, None)})
    official, pooled = loaded(tmp_path), loaded(tmp_path, split="stratified")
    assert (len(official.train), len(official.test), official.ledger.rows_read) == (100, 50, 150)
    assert "publisher's, with KDDTest+.txt as the test rows" in get_notes(official)
    assert len(pooled.test) == 30 and "KDDTest+.txt are pooled" in get_notes(pooled)
    results = testbed.run(QUICK, data=tmp_path, engine="local")
    assert any("publisher's" in note for note in results.notes)
    assert len(loaded(tmp_path / "KDDTest+.txt").test) == 9


def test_unsw_nb15_test_partition_is_found_under_swapped_names(tmp_path, monkeypatch):
    frame = made_up("unsw-nb15", ["Normal", "DoS"], rows=150)
    frame[:100].to_csv(tmp_path / "UNSW_NB15_testing-set.csv", index=False)
    frame[100:].to_csv(tmp_path / "UNSW_NB15_training-set.csv", index=False)
    assert len(loaded(tmp_path).test) == 100
    monkeypatch.setattr(KnownData.named("unsw-nb15"), "official_test_row_count", 50)
    assert len(loaded(tmp_path).test) == 50


def test_pooled_own_test_file_is_stated(tmp_path, flows):
    flows[:400].to_csv(tmp_path / "train.csv", index=False)
    flows[400:].to_csv(tmp_path / "test.csv", index=False)
    assert "test.csv are pooled" in get_notes(loaded(tmp_path))
    assert not get_notes(loaded(tmp_path, test=str(tmp_path / "test.csv")))


def test_edge_iiotset_identifiers_do_not_hide_duplicates():
    frame = pd.concat([made_up("edge-iiotset", ["Normal", "XSS"], rows=20)] * 10)
    for name in ["udp.stream", "tcp.ack_raw", "icmp.seq_le", "icmp.checksum", "tcp.checksum"]:
        frame[name] = np.random.default_rng(0).random(200)
    data = loaded(frame)
    assert data.overview()["rows"] == 20 and "XSS (10 of 100 flows)" in get_notes(data)


def test_no_test_row_equals_a_training_row_after_encoding(flows):
    """Rare categories all encode as zeros."""
    common = flows.assign(proto=[f"p{n % 15}x" for n in range(600)])
    rare = pd.concat([flows[:5].assign(proto=f"rare{n}x") for n in range(20)])
    data = loaded(pd.concat([common, rare]))
    assert count_shared_rows(data) == 0
    assert data.ledger.dropped_rows["a training row with a scored row's features"] > 20


@pytest.mark.parametrize("max_rows", [None, 590])
def test_time_split_keeps_latest_rows_that_repeat_earlier_ones(flows, max_rows):
    flows.loc[:119, "label"] = "Repeated"
    frame = pd.concat([flows[:480], flows[:120]]).assign(ts=np.arange(600.0))
    data = loaded(frame, split="time", max_rows=max_rows)
    assert (len(data.train), len(data.test), get_test_classes(data)) == (360, 120, {"Repeated"})


@pytest.mark.parametrize(
    ("name", "make_column", "reason"),
    [
        ("memo", lambda f: f.proto.where(f.label != "Benign", ""), "restates the label"),
        ("memo", lambda f: f.proto.where(f.label != "Benign", "-"), "restates the label"),
        ("rank", lambda f: (1 + f.index % 3) * (f.label != "Benign"), "restates the label"),
        ("risk", lambda f: f.rate.where(f.label != "Benign", 0), "restates the label"),
        ("trust", lambda f: f.rate.where(f.label == "Benign", -1), "restates the label"),
        ("alert", lambda f: f.proto.where(f.rate > 5000, ""), "another detector's verdict"),
        ("spt", lambda f: f.fwd_pkts, "a port"),
        ("DPT", lambda f: f.fwd_pkts, "a port"),
        ("elapsed", lambda f: f.rate.cumsum(), "monotonic"),
        ("remaining", lambda f: 1e4 - f.index * 1.5 + 2 * (f.index % 50 == 0), "monotonic"),
    ],
)
def test_leaking_column_is_dropped(flows, name, make_column, reason):
    data = loaded(flows.assign(**{name: make_column(flows)}))
    assert reason in data.ledger.dropped[name] and data.fingerprint == loaded(flows).fingerprint
    assert name in loaded(flows.assign(**{name: make_column(flows)}), keep=[name]).schema.features


def test_column_that_a_threshold_separates_is_noted(flows):
    score = np.random.default_rng(0).random(600) + (flows.label != "Benign")
    assert "almost exactly: z." in get_notes(loaded(flows.assign(z=score)))
    assert not get_notes(loaded(flows))


def make_flows_with_repeats(repeated_label):
    """300 benign and 100 scan rows. One more scan-like or benign-like row repeats 600 times."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 2, (400, 3)), columns=["duration", "packets", "bytes"])
    frame["label"] = ["Benign"] * 300 + ["Scan"] * 100
    frame.loc[300:, "bytes"] *= 1000
    index = 0 if repeated_label == "Benign" else 300
    frame.loc[index, "bytes"] = (
        1500 if repeated_label == "Benign" else 1.5
    )  # so it is misclassified
    return pd.concat([frame, frame.loc[[index] * 600]], ignore_index=True)


@pytest.mark.parametrize("split_seed", range(5))
@pytest.mark.parametrize(
    ("label", "rate", "expected"),
    [("Scan", "detection_rate", 99 / 700), ("Benign", "false_alarm_rate", 601 / 900)],
)
def test_rates_count_every_flow_on_either_side_of_the_split(label, rate, expected, split_seed):
    scenario = QUICK | {"federation": {"clients": 2, "partition": "iid"}}
    scenario |= {"data": {"split_seed": split_seed}, "training": {"rounds": 5, "batch_size": 16}}
    runs = testbed.run(scenario, data=make_flows_with_repeats(label), engine="local").runs
    assert runs[rate][0] == pytest.approx(expected) and runs.macro_f1[0] > 0.95


def test_rates_on_a_test_file_equal_the_saved_models(tmp_path, flows, capsys):
    test = flows[400:].sample(1500, replace=True, weights=np.arange(200.0) ** 8, random_state=0)
    flows[:400].to_csv(tmp_path / "train.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    data = {"source": str(tmp_path / "train.csv"), "test": str(tmp_path / "test.csv")}
    scenario = QUICK | {"data": data, "training": {"rounds": 4, "epochs": 4, "batch_size": 8}}
    run = testbed.run(scenario, engine="local", out=tmp_path / "out", verbose=True).runs.iloc[0]
    alarms = testbed.Detector.load(tmp_path / "out" / run.model_file).predict(test) != "Benign"
    expected = alarms.groupby(test.label.to_numpy() == "Benign").mean().tolist()
    assert [run.detection_rate, run.false_alarm_rate] == pytest.approx(expected)
    assert "false alarm rates count every flow" in capsys.readouterr().out


def test_flow_counts_survive_streaming_under_a_cap(monkeypatch):
    monkeypatch.setattr(sheets, "_BLOCK_ROWS", 100)
    frame = make_flows_with_repeats("Scan").sample(frac=1, random_state=0)
    about = loaded(frame, max_rows=200).overview()
    assert (about["flows"]["Scan"], about["classes"]["Scan"]) == (700, 100)
