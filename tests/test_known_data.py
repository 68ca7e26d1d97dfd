import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
from helpers import loaded

import testbed
from testbed import InputError, KnownData

TRAINABLE = {
    "unsw-nb15": ("UNSW-NB15", 82_332, 10, 39, {"id", "label", "sttl", "dttl", "ct_state_ttl"}),
    "nsl-kdd": ("NSL-KDD", 47_736, 5, 39, {"difficulty"}),
    "cic-ids2017/sample": ("CIC-IDS2017", 12_001, 12, 68, {"Destination Port"}),
    "cic-ids2017/improved": ("CIC-IDS2017 (corrected)", 43_419, 16, 80, {"Attempted Category"}),
    "edge-iiotset": ("Edge-IIoTset", 49_999, 15, 25, {"Attack_label", "tcp.dstport"}),
    "insdn": ("InSDN", 9_035, 8, 48, set()),
    "insdn/publisher-layout": ("InSDN", 6_155, 5, 48, {"Flow ID", "Src IP", "Timestamp"}),
    "ciciot2023": ("CICIoT2023", 31_849, 34, 26, {"IAT", "Number"}),
}
SAMPLES = TRAINABLE | {
    "cic-ids2017/days": ("CIC-IDS2017", 5_002, 4, 66, {"Fwd Header Length.1"}),
    "edge-iiotset/publisher-layout": ("Edge-IIoTset", 2_230, 2, 17, {"frame.time", "tcp.payload"}),
    "ciciot2023/publisher-layout": ("CICIoT2023", 3_218, 1, 32, {"IAT"}),
}


def made_up(name, labels, rows=60):
    """Random numbers under a known data set's header."""
    known, rng = KnownData.named(name), np.random.default_rng(0)
    columns = dict.fromkeys([*known.columns, *known.drop])
    frame = pd.DataFrame(rng.random((rows, len(columns))).round(4), columns=list(columns))
    frame[known.label] = np.resize(labels, rows)
    return frame


@pytest.mark.parametrize("folder", SAMPLES)
def test_public_samples_are_recognised(shared, folder):
    about = loaded(shared / "data" / folder).overview()
    *expected, leaks = SAMPLES[folder]
    found = [about["dataset"], about["rows_read"], len(about["classes"]), len(about["features"])]
    assert found == expected and leaks <= set(about["dropped"]) and about["citation"]
    assert about["rows"] + sum(about["dropped_rows"].values()) == about["rows_read"]


@pytest.mark.parametrize("folder", TRAINABLE)
def test_default_attacks_fit_every_public_sample(shared, folder):
    attacks = {name: name for name in ("label_flip", "backdoor", "rare_class_suppression")}
    scenario = {"attacks": attacks, "seeds": [0], "training": {"rounds": 1}}
    results = testbed.run(scenario, data=shared / "data" / folder, engine="local")
    assert set(results.runs.status) == {"ok"}
    assert len(results.manifest["resolved"][2]["attack_chain"][0]["backdoor"]["trigger"]) == 3


def test_groups_and_the_official_split(shared):
    assert len(loaded(shared / "data/ciciot2023", classes="grouped").schema.classes) == 8
    assert len(loaded(shared / "data/nsl-kdd", classes="fine").schema.classes) > 35
    about = loaded(shared / "data/nsl-kdd").overview()
    expected = {"Normal": 9711, "DoS": 7458, "R2L": 2754, "Probe": 2421 - 3, "U2R": 200}  # 3 repeat
    assert about["test_rows"] == expected


def test_a_part_of_a_data_set_can_be_looked_at_but_not_run(tmp_path):
    made_up("edge-iiotset", ["MITM", "XSS"]).to_csv(tmp_path / "f.csv", index=False)
    assert loaded(tmp_path).overview()["benign"] is None
    with pytest.raises(InputError, match="no benign rows"):
        testbed.run({}, data=tmp_path, engine="local")


def test_cic_labels_with_byte_0x96_and_empty_rows(tmp_path):
    frame = made_up("cic-ids2017", ["BENIGN", "Web Attack \u2013 XSS"])
    text = frame.to_csv(index=False) + ("," * (frame.shape[1] - 1) + "\n") * 500
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    data = loaded(tmp_path)
    assert (data.name, data.schema.classes) == ("CIC-IDS2017", ["BENIGN", "Web Attack - XSS"])
    assert data.ledger.dropped_rows == {"no label": 500}


def test_labels_tell_apart_data_sets_with_one_header(tmp_path):
    frame = made_up("cse-cic-ids2018", ["Benign", "Bot"])
    lines = frame.to_csv(index=False).splitlines(keepends=True)
    (tmp_path / "a.csv").write_text("".join([*lines[:30], lines[0], *lines[30:]]))
    data = loaded(tmp_path)
    assert (data.name, data.ledger.dropped_rows) == ("CSE-CIC-IDS2018", {"repeats the header": 1})
    assert not data.ledger.repaired and len(data.schema.features) == 77
    insdn = loaded(frame.assign(Label=np.resize(["Normal", "BFA", "BFA "], 60)))
    assert (insdn.name, len(insdn.schema.features), insdn.schema.classes) == (
        "InSDN",
        48,
        ["BFA", "Normal"],
    )


def test_own_flows_in_a_known_layout_keep_their_name_and_features():
    frame = made_up("cse-cic-ids2018", ["normal", "Beacon"])
    data = loaded(frame)
    assert data.name.startswith("DataFrame (") and data.citation is None
    assert data.schema.classes == ["Beacon", "normal"]
    assert len(loaded(frame, dataset="generic").schema.features) == 77


def test_the_spelling_of_zero_does_not_leak(tmp_path):
    frame = made_up("edge-iiotset", ["Normal", "XSS"])
    frame["mqtt.topic"] = np.resize(["0", "0.0", "0", "0.0", "Temperature", "0.0"], 60)
    frame.to_csv(tmp_path / "f.csv", index=False)
    inputs = [name for name in loaded(tmp_path).schema.inputs if name.startswith("mqtt.topic=")]
    assert inputs == ["mqtt.topic=0.0", "mqtt.topic=temperature"]


def test_attempted_attacks_count_as_benign():
    data = loaded(made_up("cic-ids2017-corrected", ["BENIGN", "Botnet", "Botnet - Attempted"]))
    assert data.overview()["classes"] == {"BENIGN": 40, "Botnet": 20}


def test_a_files_name_can_be_its_label(tmp_path):
    frame = made_up("ciciot2023", [""]).drop(columns="label")
    for number, name in enumerate(["BenignTraffic", "BenignTraffic1", "DDoS-ICMP_Flood12"]):
        frame[number::3].to_csv(tmp_path / f"{name}.pcap.csv", index=False)
    assert loaded(tmp_path).overview()["classes"] == {"BenignTraffic": 40, "DDoS-ICMP_Flood": 20}


def test_users_can_declare_their_own(flows):
    class Plant(KnownData, name="test-plant"):
        columns = tuple(f"sensor {letter}" for letter in "abcdef")
        label = "verdict"
        benign = "fine"
        drop = {"sensor f": "fitted after the incident"}  # noqa: RUF012
        controllable = ("sensor b",)

    flows.columns = [*Plant.columns, "verdict"]
    data = loaded(flows.replace({"Benign": "fine"}))
    assert (data.name, data.ledger.dropped) == ("test-plant", Plant.drop)
    assert data.schema.controllable == ["sensor b"]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """NSL-KDD's download, pointed at a loopback server with made-up files."""
    known, frame = KnownData.named("nsl-kdd"), made_up("nsl-kdd", ["normal", "neptune", "satan"])
    digests = {}
    for number, name in enumerate(known.downloads):
        content = frame[list(known.columns)][number::2].to_csv(index=False, header=False).encode()
        (tmp_path / name).write_bytes(content)
        digests[name] = hashlib.sha256(content).hexdigest()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(known, "base_url", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(known, "downloads", digests)

    def switch_off():
        server.shutdown()
        server.server_close()

    yield switch_off
    switch_off()


def test_a_download_is_checked_and_kept(mirror):
    assert loaded("nsl-kdd").overview()["classes"] == {"DoS": 20, "Normal": 20, "Probe": 20}
    mirror()
    assert len(loaded("nsl-kdd").test) == 30


def test_a_wrong_download_is_not_kept(mirror, tmp_path, private_cache):
    (tmp_path / "KDDTest+.txt").write_text("tampered")
    with pytest.raises(InputError, match="SHA-256 is wrong"):
        loaded("nsl-kdd")
    assert not list(private_cache.rglob("KDDTest*"))


def test_offline_it_says_where_to_get_the_files_and_where_to_put_them(mirror, private_cache):
    mirror()
    with pytest.raises(
        InputError, match=f"KDDTest%2B.txt, and put them in {private_cache}/nsl-kdd"
    ):
        loaded("nsl-kdd")


def test_a_set_that_needs_its_publisher_is_found_once_it_is_in_place(private_cache):
    with pytest.raises(InputError, match=f"aseados.* put them in {private_cache}/insdn"):
        loaded("insdn")
    (private_cache / "insdn").mkdir()
    made_up("insdn", ["Normal", "BFA"]).to_csv(private_cache / "insdn/OVS.csv", index=False)
    assert loaded("insdn").name == "InSDN"


def test_download_does_not_overwrite_a_different_file(mirror, private_cache):
    (path := private_cache / "nsl-kdd/KDDTest+.txt").parent.mkdir()
    path.write_text("my edited copy")
    with pytest.raises(InputError, match=r"KDDTest\+.txt has SHA-256.*Move it away"):
        loaded("nsl-kdd")
    assert path.read_text() == "my edited copy"


def test_corrected_cic_ids2017_credits_its_authors():
    citation = KnownData.named("cic-ids2017-corrected").citation
    assert "Liu, Engelen, Lynar, Essam and Joosen, IEEE CNS 2022" in citation
