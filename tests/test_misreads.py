"""Inputs that can be read wrongly with no error. Each test asserts the correct reading."""

import bz2
import gzip
import lzma
from compression import zstd
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import QUICK, loaded
from test_known_data import made_up

import testbed
from testbed import InputError, KnownData
from testbed.scenario.plan import make_plan


def write_zeek_log(path, frame):
    rows = ("\t".join(map(str, row)) for row in [["#fields", *frame], *frame.to_numpy()])
    path.write_text("#separator \\x09\n" + "\n".join(rows) + "\n#close\t2024-05-01\n")
    return path


def get_class_counts(data):
    return data.overview()["classes"]


def get_test_classes(data):
    return {data.schema.classes[label] for label in data.test.labels}


def get_notes(data):
    return " ".join(data.overview()["notes"])


def test_zeek_quotes_are_ordinary_characters(tmp_path, flows):
    flows.loc[[60, 320], "proto"] = ['"x', 'y"']
    data = loaded(write_zeek_log(tmp_path / "conn.log", flows))
    assert get_class_counts(data) == flows.label.value_counts().to_dict()


@pytest.mark.parametrize("rows", [(60, 320), (60, 61), (60,), (598,)])
@pytest.mark.parametrize("is_last_column", [False, True])
def test_csv_quote_that_swallows_rows_is_rejected(tmp_path, flows, rows, is_last_column):
    flows.loc[list(rows), "proto"] = ['"x', 'y"'][: len(rows)]
    flows = flows[[*flows.columns.drop("proto"), "proto"]] if is_last_column else flows
    flows.to_csv(tmp_path / "f.csv", index=False, quoting=3, quotechar="'")
    with pytest.raises(InputError, match=r"spans \d+ lines.*stray"):
        loaded(tmp_path / "f.csv")


def test_multiline_cells_are_counted(tmp_path, flows):
    flows.assign(note=["one\ntwo"] * 3 + ["three"] * 597).to_csv(tmp_path / "f.csv", index=False)
    assert "3 quoted cells that span several lines" in get_notes(loaded(tmp_path / "f.csv"))


@pytest.mark.parametrize(
    "label", ["Background", "unknown", "No Label", "NeedManualLabel", "flow=Background-UDP"]
)
def test_unjudged_labels_are_dropped_unless_requested(flows, label):
    flows.loc[:79, "label"] = label
    data = loaded(flows)
    assert get_class_counts(data) == flows.label[80:].value_counts().to_dict()
    ((reason, row_count),) = data.ledger.dropped_rows.items()
    assert label in reason and row_count == 80
    assert get_class_counts(loaded(flows, rename={label.upper(): "Other"}))["Other"] == 80
    assert get_class_counts(loaded(flows, benign=label))[label] == 80


@pytest.mark.parametrize("labels", [["Botnet", "Scan"], ["Botnet", "DDoS"], ["Probe", "Scan"]])
def test_own_cicflowmeter_flows_are_not_insdn(tmp_path, labels):
    """The first file has only a label that InSDN has too."""
    frame = made_up("cse-cic-ids2018", ["Normal"] * 30 + labels * 15)
    frame[:30].to_csv(tmp_path / "a.csv", index=False)
    frame[30:].to_csv(tmp_path / "b.csv", index=False)
    data = loaded(tmp_path)
    assert len(data.schema.features) == 77 and "InSDN" not in data.name and not data.citation


@pytest.mark.parametrize("name", ["conn_state", "State", "service", "tcp_flags"])
def test_measurement_that_separates_classes_is_kept_with_note(flows, name):
    data = loaded(flows.assign(**{name: np.where(flows.label == "Benign", "SF", "S0")}))
    assert name in data.schema.features
    assert f"separates the classes almost exactly: {name}." in get_notes(data)


def make_twelve_hour_flows(frame, year):
    hours = np.repeat([9, 11, 12, 1, 4], len(frame) // 5)
    frame["Timestamp"] = [f"7/7/{year} {hour}:{n % 60:02}" for n, hour in enumerate(hours)]
    return frame


def test_cic_ids2017_afternoon_is_after_morning():
    frame = made_up("cic-ids2017", ["BENIGN"] * 24 + ["PortScan"] * 24 + ["DDoS"] * 12)
    data = loaded(make_twelve_hour_flows(frame, 2017), split="time", time_format="%d/%m/%Y %H:%M")
    assert get_test_classes(data) == {"DDoS"}


@pytest.mark.parametrize(
    ("time_format", "message"),
    [("%d/%m/%Y %H:%M", "12-hour clock"), ("%d/%m/%Y %H:%M %p", "both %I and %p")],
)
def test_ambiguous_clock_is_rejected(flows, time_format, message):
    with pytest.raises(InputError, match=message):
        loaded(make_twelve_hour_flows(flows, 2024), split="time", time_format=time_format)


def test_mixed_time_formats_need_an_explicit_day_order(flows):
    flows["ts"] = [f"12/07/2024 08:00:{n % 60:02}" for n in range(480)] + ["13/07/2024 08:00"] * 120
    flows.loc[480:, "label"] = "Latest"
    with pytest.raises(InputError, match="day or the month"):
        loaded(flows, split="time", time_format="mixed")
    formats = ["%d/%m/%Y %H:%M:%S", "%d/%m/%Y %H:%M"]
    assert get_test_classes(loaded(flows, split="time", time_format=formats)) == {"Latest"}


@pytest.mark.parametrize("time_format", ["%d%m%Y", "%Y-%m-%dT%H:%M:%S"])
@pytest.mark.parametrize("via_pandas", [False, True])
def test_time_column_is_parsed_with_its_format(tmp_path, flows, time_format, via_pandas):
    flows["date"] = pd.date_range("2024-01-01", periods=600).strftime(time_format)
    flows.loc[480:, "label"] = "Latest"
    flows.to_csv(path := tmp_path / "f.csv", index=False)
    data = loaded(pd.read_csv(path) if via_pandas else path, split="time", time_format=time_format)
    assert get_test_classes(data) == {"Latest"} and len(data.test) == 120


def test_numeric_site_and_label_names_stay_distinct(tmp_path, flows):
    flows["site"] = np.resize(["10.1", "10.10", "10.100"], 600)
    flows["label"] = np.resize(["1.1", "1.10", "2.5", "2.5"], 600)
    flows.to_csv(tmp_path / "f.csv", index=False)
    data = loaded(tmp_path / "f.csv", "site", benign="2.5")
    assert set(data.sites) == {0, 1, 2} and data.schema.classes == ["2.5", "1.1", "1.10"]


@pytest.mark.parametrize("header", [False, True])
def test_raw_unsw_nb15_is_recognised(tmp_path, header):
    columns = list(KnownData.named("unsw-nb15-raw").columns)
    frame = made_up("unsw-nb15-raw", ["", "", " Fuzzers "])[columns]
    frame["Label"] = [0, 0, 1] * 19 + [0, 1, 1]  # one attack has no category
    frame.to_csv(tmp_path / "f.csv", index=False, header=header)
    data = loaded(tmp_path)
    assert (data.name, get_class_counts(data)) == ("UNSW-NB15", {"Normal": 39, "Fuzzers": 20})
    assert {"sttl", "dttl", "ct_state_ttl"} <= set(data.ledger.dropped)


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize(("suffix", "expected"), [(".", "KDD Cup 1999"), ("", "NSL-KDD")])
def test_kdd_cup_1999_differs_from_nsl_kdd(tmp_path, header, suffix, expected):
    frame = made_up("nsl-kdd", [f"normal{suffix}", f"smurf{suffix}"]).iloc[:, :42]
    frame.to_csv(tmp_path / "f.csv", index=False, header=header)
    data = loaded(tmp_path)
    assert data.name == expected and ("Tavallaee" in data.citation) == (expected == "NSL-KDD")


@pytest.mark.parametrize("repeated", [" 64,128", "64,64", "64,128,255"])
def test_tshark_repeated_field_keeps_first_value(tmp_path, flows, repeated):
    flows["ip.ttl"] = np.resize(["32", "128", repeated], 600)
    flows.to_csv(tmp_path / "f.csv", index=False, sep="|")
    data = loaded(tmp_path)
    assert data.schema.numeric["ip.ttl"].percentiles[::50] == [32, 64, 128]
    assert data.ledger.repaired == {"ip.ttl": {"cut to the first of several values": 200}}


@pytest.mark.parametrize("name", ["Offset", "SrcTCPBase", "DstTCPBase", "tcp.checksum"])
def test_offsets_and_sequence_numbers_do_not_hide_duplicates(flows, name):
    repeated = pd.concat([flows[:200]] * 3)
    data = loaded(repeated.assign(**{name: np.random.default_rng(0).integers(2**32, size=600)}))
    assert data.ledger.dropped == {name: "an identifier"} and data.overview()["rows"] == 200


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_fixed_length_lists_become_features(tmp_path, flows, suffix):
    sizes = np.random.default_rng(0).integers(40, 1500, (600, 3))
    with_lists = flows.assign(splt_ps=sizes.tolist(), hops=[[1] * (1 + n % 3) for n in range(600)])
    getattr(with_lists, f"to_{suffix}")(tmp_path / f"f.{suffix}", index=False)
    data = loaded(tmp_path)
    expected = loaded(flows.assign(**{f"splt_ps[{n}]": sizes[:, n] for n in range(3)}))
    assert (data.fingerprint, data.schema.inputs) == (expected.fingerprint, expected.schema.inputs)
    assert "varying length" in data.ledger.dropped["hops"]


def test_symlinked_subdirectory_is_read_once(tmp_path, flows):
    for name, rows in {"sites/a": flows[:300], "elsewhere": flows[300:]}.items():
        (tmp_path / name).mkdir(parents=True)
        rows.to_csv(tmp_path / name / "f.csv", index=False)
    for name, target in {"b": "elsewhere", "again": "elsewhere", "loop": "sites"}.items():
        (tmp_path / "sites" / name).symlink_to(tmp_path / target)
    assert loaded(tmp_path / "sites").ledger.rows_read == 600


def test_skipped_files_are_named_and_a_glob_reads_them(tmp_path, flows):
    (tmp_path / "sub").mkdir()
    for index, name in enumerate(["a.csv", "b.txt", "c.csv.bz2", "sub/d.csv"]):
        flows[index::4].to_csv(tmp_path / name, index=False)
    for data in (loaded(tmp_path), loaded(tmp_path)):  # the second comes from the cache
        assert data.ledger.rows_read == 300 and get_notes(data).count("Files not read") == 1
        assert "b.txt, sub/d.csv" in get_notes(data) and "DIRECTORY/**/*" in get_notes(data)
    everything = loaded(tmp_path / "**/*")
    assert everything.ledger.rows_read == 600 and not get_notes(everything)


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_results_inside_source_directory_are_not_read(tmp_path, flows, pattern):
    (tmp_path / "site").mkdir()
    flows.to_csv(tmp_path / "site/f.csv", index=False)
    first, second = (
        testbed.run(QUICK, data=tmp_path / pattern, out=tmp_path / "out", engine="local")
        for _ in range(2)
    )
    assert second.manifest["data"] == first.manifest["data"]


@pytest.mark.parametrize("max_rows", [None, 100])
def test_site_keeps_rows_that_another_site_has_too(tmp_path, flows, max_rows):
    for name, rows in {"a": flows[:400], "b": flows[400:], "c": flows[:200]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    data = {"source": str(tmp_path), "max_rows": max_rows}
    scenario = testbed.Scenario.of({"data": data, "federation": {"partition": "by_file"}})
    world = make_plan("test", scenario).trials[0].world
    first, _, third = ({r.tobytes() for r in world.data.train.features[s]} for s in world.shards)
    assert third and third <= first
    assert not first & {row.tobytes() for row in world.data.test.features}
    assert len(world.data.test) == len(loaded(tmp_path, max_rows=max_rows).test)


def test_hive_partition_keys_are_columns(tmp_path, flows):
    flows.to_parquet(tmp_path / "flows", partition_cols=["proto", "label"], index=False)
    assert loaded(tmp_path / "flows").fingerprint == loaded(flows).fingerprint


def test_row_cap_is_shared_between_binary_classes(_generated):
    data = loaded(_generated, classes="binary", max_rows=2000)
    assert get_class_counts(data) == {"Attack": 1000, "Benign": 1000}


@pytest.mark.parametrize(
    ("module", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz"), (zstd, "zst")]
)
def test_compressed_file_is_read_and_overlong_line_rejected(tmp_path, flows, module, suffix):
    (path := tmp_path / f"f.csv.{suffix}").write_bytes(module.compress(flows.to_csv().encode()))
    assert loaded(path).fingerprint == loaded(flows).fingerprint
    # The truncated end would raise another error if the reader got so far.
    path.write_bytes((module.compress(b"a" * 2**20) * 64)[:-8])
    with pytest.raises(InputError, match="a line is longer than 1,048,576 bytes"):
        loaded(path)


def test_excessive_expansion_is_rejected(tmp_path):
    lines = gzip.compress((b"1," + b"x" * 1000 + b",Benign\n") * 1000)
    (tmp_path / "f.csv.gz").write_bytes(gzip.compress(b"a,b,label\n") + lines * 100)
    cells = pa.table({"a": ["x" * 2**20] * 80, "label": ["Benign"] * 80})
    pa.parquet.write_table(cells, tmp_path / "f.parquet", compression="zstd", use_dictionary=False)
    for name in ("f.csv.gz", "f.parquet"):
        with pytest.raises(InputError, match="the limit is 200 times"):
            loaded(tmp_path / name)


def test_rows_beyond_memory_are_rejected_unless_capped(tmp_path, flows, monkeypatch):
    pd.concat([flows] * 200).to_parquet(tmp_path / "f.parquet", index=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=20e6))
    with pytest.raises(InputError, match=r"120,000 rows need.*data\.max_rows"):
        loaded(tmp_path)
    assert loaded(tmp_path, max_rows=100).overview()["rows"] == 100


def write_partitions(directory, flows, key, values):
    for index, value in enumerate(values):
        (directory / f"{key}={value}").mkdir(parents=True)
        flows[index :: len(values)].to_csv(directory / f"{key}={value}/part.csv", index=False)
    return directory


@pytest.mark.parametrize("key", ["day", "sensor"])
def test_partition_key_of_the_capture_is_a_feature_only_if_kept(tmp_path, flows, key):
    source = write_partitions(tmp_path, flows, key, [1, 2, 3])
    assert loaded(source).fingerprint == loaded(flows).fingerprint
    assert "partition key" in loaded(source).ledger.dropped[key]
    assert key in loaded(source, keep=[key]).schema.features
    assert set(loaded(source, key).sites) == {0, 1, 2}


@pytest.mark.parametrize("key", ["site", "state"])
def test_one_partition_can_be_the_test_file(tmp_path, flows, key):
    source = write_partitions(tmp_path, flows, key, ["a", "b", "c"])
    assert len(loaded(source, test=str(source / f"{key}=c/part.csv")).test) == 200


def test_table_named_like_a_license_is_read(tmp_path, flows):
    for index, name in enumerate(["a.csv", "license_server.csv"]):
        flows[index::2].to_csv(tmp_path / name, index=False)
    assert loaded(tmp_path).ledger.rows_read == 600


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("frame.len", ["60", "1,314", "1,514"], 1514),
        ("tcp.len", ["0", "590", "1,460"], 1460),
        ("ip.len", ["60", "374,346", "590"], 590),
        ("ip_ttl", ["64,128", "128", "255"], 255),
        ("ttl", ["300", "7,200", "3,600"], 7200),
    ],
)
def test_grouped_thousands_differ_from_repeated_fields(tmp_path, flows, name, cells, expected):
    flows.assign(**{name: np.resize(cells, 600)}).to_csv(tmp_path / "f.csv", index=False)
    assert loaded(tmp_path).schema.numeric[name].percentiles[-1] == expected


def test_tshark_export_without_fractions_is_read(tmp_path, flows):
    frame = flows[["label"]].assign(**{"frame.len": np.arange(600) * 7 % 401 + 60})
    frame.assign(**{"ip.ttl": np.resize(["64,64", "128"], 600)}).to_csv(tmp_path / "f.csv")
    assert loaded(tmp_path).schema.numeric["ip.ttl"].percentiles[::100] == [64, 128]


def test_list_length_that_changes_late_drops_the_column(flows):
    flows = pd.concat([flows] * 4)
    data = loaded(flows.assign(sizes=[[n % 7, n % 5] for n in range(2399)] + [[1]]))
    assert "varying length" in data.ledger.dropped["sizes"]
    assert data.fingerprint == loaded(flows).fingerprint


def test_labels_in_scientific_notation_are_whole_numbers(tmp_path, flows):
    rows = np.c_[flows.rate, flows.label != "Benign"]
    np.savetxt(tmp_path / "f.csv", rows, delimiter=",", header="rate,label", comments="")
    data = loaded(tmp_path)
    assert set(data.schema.classes) == {"0", "1"} and data.overview()["benign"] == "0"


@pytest.mark.parametrize("time_format", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S"])
def test_capture_from_one_to_noon_is_not_ambiguous(flows, time_format):
    flows["ts"] = pd.date_range("2024-03-02 01:00", "2024-03-02 12:59", 600).strftime(time_format)
    flows.loc[480:, "label"] = "Latest"
    assert get_test_classes(loaded(flows, split="time", time_format=time_format)) == {"Latest"}


def test_verdict_on_most_attacks_is_dropped_or_noted(flows):
    is_raised = (flows.label != "Benign") & (np.arange(600) % 5 > 0)
    verdicts = {name: is_raised.astype(int) for name in ("alert.action", "snort_priority", "hit")}
    data = loaded(flows.assign(**verdicts))
    assert set(data.ledger.dropped) == {"alert.action", "snort_priority"}
    assert "almost exactly: hit." in get_notes(data)


def test_row_cap_says_which_flows_the_rates_count(flows):
    assert "of 1,200 flows" in get_notes(loaded(pd.concat([flows] * 2), max_rows=100))
