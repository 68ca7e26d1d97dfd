"""Nothing that the loader does may flatter the model."""

import numpy as np
import pandas as pd
import pytest
from helpers import loaded

from testbed import InputError
from testbed.data import sheets, synthetic


def feature_rows(rows):
    return {row.tobytes() for row in rows.features}


def counts(data):
    return data.overview()["classes"]


@pytest.mark.parametrize(
    ("name", "column", "reason"),
    [
        ("Flow ID", lambda f: f.rate, "an identifier"),
        ("sessionId", lambda f: f.rate, "an identifier"),
        ("n", lambda f: np.random.default_rng(0).permutation(600), "an identifier"),
        ("key", lambda f: [f"C{i:x}z" for i in f.index], "an identifier"),
        ("IPV4_SRC_ADDR", lambda f: f.rate, "an address"),
        ("peer", lambda f: [f"10.0.0.{i % 7}" for i in f.index], "an address"),
        ("Dst Port", lambda f: f.fwd_pkts, "a port"),
        ("Stime", lambda f: f.rate, "a timestamp"),
        ("seen", lambda f: 1.7e9 + f.duration / 10, "a timestamp"),
        ("when", lambda f: pd.date_range("2024-01-01", periods=600, freq="h"), "a timestamp"),
        ("attack", lambda f: f.index % 2, "another label"),
        ("bad", lambda f: f.label != "Benign", "restates the label"),
        ("code", lambda f: pd.factorize(f.label)[0], "restates the label"),
        ("is_dos", lambda f: (f.label == "DoS") * 1, "restates the label"),
        ("tool", lambda f: f.label + (f.index % 2).astype(str), "restates the label"),
        ("severity", lambda f: f.rate.where(f.label != "Benign"), "restates the label"),
        ("last", lambda f: np.r_[0, np.nan, 1.7e9 + f.duration[2:] / 10], "a timestamp"),
        ("record", lambda f: 3 * np.random.default_rng(0).permutation(600), "an identifier"),
        ("sp", lambda f: f.fwd_pkts, "a port"),
        ("sourceIPv4Address", lambda f: f.fwd_pkts, "an address"),
        ("subcategory", lambda f: f.proto, "another label"),
        ("step", lambda f: pd.factorize(f.label)[0] * 2 + f.index % 2, "restates the label"),
        ("vlan", lambda f: 7, "constant"),
    ],
)
def test_columns_that_would_flatter_are_dropped_and_named(flows, name, column, reason):
    data = loaded(flows.assign(**{name: column(flows)}))
    assert data.ledger.dropped == {name: reason}
    assert data.fingerprint == loaded(flows).fingerprint


@pytest.mark.parametrize(
    "name",
    [
        "Idle Mean",
        "Total TCP Flow Time",
        "Time_To_Live",
        "is_sm_ips_ports",
        "ct_src_dport_ltm",
        "valid",
    ],
)
def test_features_with_similar_names_stay(flows, name):
    assert name in loaded(flows.assign(**{name: flows.rate})).schema.features


def test_a_flag_with_one_exception_still_restates_the_label(_generated):
    alert = _generated.Label != "Benign"
    alert[0] = not alert[0]
    assert loaded(_generated.assign(alert=alert), dataset="generic").ledger.dropped == {
        "alert": "restates the label"
    }


def test_real_features_that_resemble_leaks_stay(flows):
    rng = np.random.default_rng(0)
    flows = flows.assign(
        bitrate=rng.uniform(1e9, 3e9, 600),
        volume=np.sort(rng.choice(10**7, 600, replace=False)),
        reply_size=flows.reply_size.where(flows.label != "PortScan"),
        history=rng.choice(["S", "s", "ShAD", "ShAd"], 600),
    )
    data = loaded(flows)
    assert not data.ledger.dropped
    assert sum(name.startswith("history=") for name in data.schema.inputs) == 4


def test_blank_labels_may_be_the_benign_ones(flows):
    blanked = flows.replace({"Benign": None})
    with pytest.raises(InputError, match=r'data.rename to \{"": Benign\}'):
        loaded(blanked)
    assert loaded(blanked, rename={"": "Benign"}).fingerprint == loaded(flows).fingerprint


@pytest.mark.parametrize(
    "names",
    [
        ["td", "ipkt", "ibyt", "obyt", "opkt"],
        ["duration", "orig_pkts", "orig_bytes", "resp_bytes", "resp_pkts"],
        ["dur", "spkts", "sbytes", "dbytes", "dpkts"],
    ],
)
def test_a_senders_features_are_guessed_from_their_names(flows, names):
    flows.columns = [*names, "proto", "label"]
    data = loaded(flows)
    assert (data.schema.controllable, data.name) == (names[:3], "DataFrame")


def test_keep_and_drop_overrule_the_loader(flows):
    data = loaded(flows.assign(port=flows.fwd_pkts), keep=["Port"], drop=["rate"])
    assert "port" in data.schema.features and list(data.ledger.dropped) == ["rate"]


@pytest.mark.parametrize("values", [(0, 1), (0.0, 1.0), (False, True), ("normal.", "smurf.")])
def test_usual_benign_classes_are_found(flows, values):
    data = loaded(flows.assign(label=np.where(flows.label == "Benign", *values)))
    assert counts(data)[data.overview()["benign"]] == (flows.label == "Benign").sum()


def test_a_class_named_like_its_column_is_not_a_repeated_header(flows):
    flows["Attack"] = np.where(flows.pop("label") == "Benign", "Benign", "Attack")
    assert sum(counts(loaded(flows)).values()) == 600


def test_the_finer_of_two_labels_is_chosen(flows):
    data = loaded(flows.assign(type=flows.label, label=(flows.label != "Benign") * 1))
    assert (data.label, list(data.ledger.dropped)) == ("type", ["label"])


def test_binary_and_renamed_classes(flows):
    benign = (flows.label == "Benign").sum()
    assert counts(loaded(flows, classes="binary")) == {"Benign": benign, "Attack": 600 - benign}
    merged = counts(loaded(flows, rename={"ddos": "DoS"}))
    assert merged["DoS"] == flows.label.isin(["DoS", "DDoS"]).sum() and "DDoS" not in merged
    with pytest.raises(InputError, match="Did you mean 'Botnet'"):
        loaded(flows, rename={"Botnt": "DoS"})


def test_duplicates_go_and_equal_features_stay_on_one_side(flows):
    twins = flows[:200].assign(label="Twin")
    data = loaded(pd.concat([flows, flows[:50], twins]).assign(id=range(850)))
    assert data.ledger.dropped_rows == {"duplicate": 50}
    assert not feature_rows(data.train) & feature_rows(data.test)
    for train, test in zip(data.schema.train_counts, data.schema.test_counts, strict=True):
        assert abs(test - 0.2 * (train + test)) <= max(1, 0.03 * train)


@pytest.mark.parametrize("scaling", ["standard", "minmax"])
def test_nothing_is_fitted_on_test_rows(tmp_path, flows, scaling):
    flows[:400].to_csv(tmp_path / "train.csv", index=False)
    flows[400:].to_csv(tmp_path / "test.csv", index=False)
    plain = loaded(tmp_path, test=str(tmp_path / "test.csv"), scaling=scaling)
    flows[400:].assign(rate=flows.rate * 1e6, proto="sctp").to_csv(
        tmp_path / "test.csv", index=False
    )
    shifted = loaded(tmp_path, test=str(tmp_path / "test.csv"), scaling=scaling)
    assert (len(plain.train), len(plain.test)) == (400, 200)
    assert np.array_equal(plain.train.features, shifted.train.features)
    assert plain.schema.inputs == shifted.schema.inputs and shifted.test.features.max() <= 10


def test_scaling_is_as_documented(tmp_path, flows):
    flows["rate"] = (flows.rate - 2000) * 1e-9
    flows[:400].to_csv(tmp_path / "train.csv", index=False)
    flows[400:].to_csv(tmp_path / "test.csv", index=False)
    raw = np.sort(flows.rate[:400])
    logs = np.sign(raw) * np.log1p(np.abs(raw))
    for scaling, expected in {
        "standard": ((logs - logs.mean()) / logs.std()).clip(-10, 10),
        "minmax": (raw - raw.min()) / np.ptp(raw),
    }.items():
        data = loaded(tmp_path, test=str(tmp_path / "test.csv"), scaling=scaling)
        column = data.train.features[:, data.schema.inputs.index("rate")]
        assert np.sort(column) == pytest.approx(expected, abs=1e-4)


def test_rows_keep_their_labels(flows):
    flows["marker"] = pd.factorize(flows.label)[0] * 10 + np.random.default_rng(0).random(600)
    data = loaded(flows, scaling="minmax")
    marker = data.schema.feature("marker")
    for rows in (data.train, data.test):
        codes = np.round((rows.features[:, marker.position] * marker.spread + marker.center) / 10)
        assert list(flows.label.unique()[codes.astype(int)]) == [
            data.schema.classes[i] for i in rows.labels
        ]


def test_text_keeps_its_fifteen_commonest_values(flows):
    data = loaded(flows.assign(service=[f"s{min(i % 40, 25)}x" for i in flows.index]))
    inputs = [name for name in data.schema.inputs if name.startswith("service=")]
    assert len(inputs) == 15 and inputs[0] == "service=s25x"


def test_training_rows_that_are_in_the_test_file_go(tmp_path, flows):
    flows[:400].to_csv(tmp_path / "train.csv", index=False)
    flows[300:].to_csv(tmp_path / "test.csv", index=False)
    data = loaded(tmp_path / "train.csv", test=str(tmp_path / "test.csv"))
    assert (len(data.train), len(data.test)) == (300, 300)
    assert not feature_rows(data.train) & feature_rows(data.test)


def test_a_time_split_scores_on_the_latest_rows(flows):
    times = pd.Series(pd.date_range("2024-01-01", periods=600, freq="D"))
    flows.loc[480:, "label"] = "Latest"
    for written, options in [
        (times, {}),
        (times.astype(str), {}),
        (flows.index * 1.0, {}),
        (times.dt.strftime("%d/%m/%Y"), {"time_format": "%d/%m/%Y"}),
    ]:
        data = loaded(flows.assign(Timestamp=written)[::-1], split="time", **options)
        assert {data.schema.classes[label] for label in data.test.labels} == {"Latest"}
        assert len(data.test) == 120 and "Timestamp" not in data.schema.features
    with pytest.raises(InputError, match=r"data\.time_format"):
        loaded(flows.assign(Timestamp=times.dt.strftime("%d/%m/%Y")), split="time")


def test_validation_rows_come_out_of_the_training_rows(flows):
    flows["marker"] = flows.index + 0.5

    def markers(data, rows):
        marker = data.schema.feature("marker")
        return set(np.floor(rows.features[:, marker.position] * marker.spread + marker.center))

    final, tuning = (
        loaded(flows, scaling="minmax", validation=flag, keep=["marker"]) for flag in (False, True)
    )
    assert markers(tuning, tuning.train) | markers(tuning, tuning.test) == markers(
        final, final.train
    )
    assert len(tuning.test) == pytest.approx(0.2 * len(final.train), abs=4)


def test_the_row_cap_keeps_every_rare_row_however_the_rows_arrive(_generated, monkeypatch):
    data, available = loaded(_generated, max_rows=2000), _generated.Label.value_counts()
    assert sum(counts(data).values()) == 2000 and data.ledger.dropped_rows == {
        "beyond data.max_rows": 8000
    }
    assert all(counts(data)[name] >= min(rows, 250) for name, rows in available.items())
    monkeypatch.setattr(sheets, "_BLOCK_ROWS", 500)
    assert loaded(_generated.sort_values("Label"), max_rows=2000).fingerprint == data.fingerprint


def test_synthetic_flows_are_seeded_and_add_up():
    flows = synthetic.generate()
    pd.testing.assert_frame_equal(flows, synthetic.generate())
    packets = flows["Total Fwd Packets"] + flows["Total Bwd Packets"]
    size = flows["Total Length of Fwd Packets"] + flows["Total Length of Bwd Packets"]
    assert np.allclose(flows["Flow Bytes/s"] * flows["Flow Duration"] / 1e6, size)
    assert np.allclose(flows["Flow IAT Mean"] * (packets - 1), flows["Flow Duration"])
    assert np.allclose(flows["Average Packet Size"] * packets, size)
    low, mean, high = (flows[f"Fwd Packet Length {name}"] for name in ("Min", "Mean", "Max"))
    assert ((low >= 0) & (low <= mean) & (mean <= high) & (high <= 1460)).all()
    assert flows.Label.value_counts().iloc[-1] < 0.02 * len(flows)
