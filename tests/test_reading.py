"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from helpers import loaded

from testbed import InputError
from testbed.data import cache, sheets, streams


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def grouped(frame, thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return csv(frame, sep=";", float_format=lambda number: f"{number:,.2f}".translate(marks))


def with_line(frame, line, position):
    lines = csv(frame).splitlines()
    return "\n".join([*lines[:position], line, *lines[position:]])


FORMS = {
    "bom and crlf": lambda f: "\ufeff" + csv(f, lineterminator="\r\n"),
    "old mac line ends": lambda f: csv(f, lineterminator="\r"),
    "tabs": lambda f: csv(f, sep="\t"),
    "semicolons and decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "thousands commas": lambda f: grouped(f, ",", "."),
    "thousands points": lambda f: grouped(f, ".", ","),
    "thousands spaces": lambda f: grouped(f, "\u00a0", ","),
    "all quoted": lambda f: csv(f, quoting=1),
    "spaces after separators": lambda f: csv(f).replace(",", ", "),
    "trailing separators": lambda f: csv(f).replace("\n", ",\n"),
    "title rows": lambda f: "Export of flows,,,,,,\nRows: 600\n\n" + csv(f),
    "group names": lambda f: "time,size,,,,other,other\n" + csv(f),
    "units": lambda f: with_line(f, "us,packets,B,B,B/s,-,-", 1),
    "blank rows": lambda f: with_line(f, "\n   \n,,,,,,", 9),
    "repeated header": lambda f: with_line(f, ",".join(f), 50),
    "footer": lambda f: csv(f) + "(600 rows)\n",
    "nfdump's summary": lambda f: csv(f) + "Summary\nflows,bytes\n600,12345\n",
    "zeek": lambda f: "#separator \\x09\n#fields\t" + csv(f, sep="\t") + "#close\t2024-01-01\n",
    "durations as clock times": lambda f: csv(
        f.assign(
            duration=[f"{t // 3600:.0f}:{t // 60 % 60:02.0f}:{t % 60:02.0f}" for t in f.duration]
        )
    ),
    "totals": lambda f: csv(f) + "9,9,9,9,9,,\n",
    "index column": lambda f: f.to_csv(),
    "shuffled": lambda f: csv(f.iloc[::-1, ::-1]),
    "shouted header": lambda f: csv(f.rename(columns=lambda name: f" {name.upper()} ")),
    "loose spellings": lambda f: csv(f).replace("Benign", " benign ", 9).replace("tcp", "TCP", 9),
    "a note with a line break": lambda f: csv(f.assign(note='one, "two"\nthree')),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [None, 1000])
def test_ordinary_forms_give_the_same_data(tmp_path, flows, monkeypatch, form, block):
    if block:
        monkeypatch.setattr(sheets, "_HEAD", block)
        monkeypatch.setattr(streams, "_BLOCK_BYTES", block)
    (tmp_path / "flows.csv").write_bytes(FORMS[form](flows).encode())
    data, clean = loaded(tmp_path / "flows.csv"), loaded(flows)
    assert (data.fingerprint, data.schema.classes) == (clean.fingerprint, clean.schema.classes)


def test_every_kind_of_source_gives_the_same_data(tmp_path, flows):
    days = tmp_path / "days [old]"
    (days / "week").mkdir(parents=True)
    (days / "README.txt").write_text("not data")
    (days / "week/._a.csv").write_bytes(b"\0\5")
    flows[:200].to_csv(days / "week/a.CSV", index=False)
    flows[200:400].to_csv(days / "week/b.tsv.gz", index=False, sep="\t")
    flows[400:].astype({"proto": "category"}).to_parquet(days / "week/c.parquet")
    flows.to_csv(tmp_path / "wide.txt", index=False, encoding="utf-16", sep="\t")
    found = [
        loaded(days),
        loaded(tmp_path / "days*/week/*"),
        loaded(tmp_path / "wide.txt", encoding="utf-16"),
        loaded(flows.astype(object)),
    ]
    assert {data.fingerprint for data in found} == {loaded(flows).fingerprint}


def test_labels_that_are_not_utf8_stay_distinct(tmp_path, flows):
    flows["label"] = flows.label.replace({"DoS": "Атака", "DDoS": "Флуды"})
    flows.to_csv(tmp_path / "f.csv", index=False, encoding="cp1251")
    assert len(loaded(tmp_path / "f.csv").schema.classes) == flows.label.nunique()
    assert "Атака" in loaded(tmp_path / "f.csv", encoding="cp1251").schema.classes


def test_stray_words_leave_a_column_numeric_and_are_counted(tmp_path, flows):
    flows = flows.astype({"rate": object})
    flows.loc[:5, "rate"] = ["oops", "#DIV/0!", "about 5", "", "Infinity", "0x10"]
    flows.to_csv(tmp_path / "f.csv", index=False)
    data = loaded(tmp_path / "f.csv")
    assert data.ledger.repaired == {"rate": {"missing": 1, "infinite": 1, "not a number": 3}}
    assert "rate" in data.schema.numeric and np.isfinite(data.train.features).all()


def test_a_placeholder_in_many_rows_leaves_a_column_numeric(flows):
    data = loaded(flows.assign(rate=flows.rate.where(flows.index % 3 > 0, "-")))
    assert data.ledger.repaired == {"rate": {"not a number": 200}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda f: b"", "the file is empty"),
        (lambda f: csv(f[:0]), "has no labelled rows"),
        (lambda f: csv(f, header=False), "found no header"),
        (lambda f: csv(f, sep=" "), "one column only"),
        (lambda f: csv(f).encode("utf-16"), "data.encoding"),
        (lambda f: csv(f) + "12,3", "a row has 2 cells where the header has 7: '12,3'"),
        (
            lambda f: csv(f.assign(rate=f.rate.map("{} B/s".format))),
            "'rate' has numbers that cannot",
        ),
        (
            lambda f: csv(
                f.assign(
                    rate=[f"{r / 1e6:.2f} M" if r > f.rate.quantile(0.97) else r for r in f.rate]
                )
            ),
            "'rate' has numbers that cannot",
        ),
        (lambda f: 'a,label\n5,Benign\n"1,234",DoS', "'1,234'.*data.decimal"),
        (lambda f: "a;label\n5;Benign\n1.234;DoS", "'1.234'.*data.decimal"),
        (lambda f: csv(f.drop(columns="label")), "Set data.label to one of: proto"),
        (lambda f: csv(f.assign(category=f.label)), "one of: label, category"),
        (lambda f: csv(f).replace("Benign", "Fine"), "Set data.benign to one of: .*Fine"),
        (lambda f: csv(f).replace("DDoS", "Normal"), "several classes look benign"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, flows, content, message):
    content = content(flows)
    (tmp_path / "f.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message):
        loaded(tmp_path / "f.csv")


@pytest.mark.parametrize(("decimal", "largest"), [(".", 1234), (",", 1.234)])
def test_the_user_can_settle_an_ambiguous_mark(tmp_path, decimal, largest):
    (tmp_path / "f.csv").write_text('a,label\n1,Benign\n"1,234",DoS\n0,Benign')
    assert (
        loaded(tmp_path / "f.csv", decimal=decimal).schema.numeric["a"].percentiles[-1] == largest
    )


@pytest.mark.parametrize("name", ["cut.csv.gz", "cut.parquet"])
def test_a_damaged_file_is_named(tmp_path, flows, name):
    (tmp_path / name).write_bytes(gzip.compress(csv(flows).encode())[:-100])
    with pytest.raises(InputError, match=re.escape(name)):
        loaded(tmp_path / name)


def test_files_must_agree_on_the_columns_that_are_used(tmp_path, flows):
    flows[:300].to_csv(tmp_path / "a.csv", index=False)
    flows[300:].assign(flow_id=1).to_csv(tmp_path / "b.csv", index=False)
    assert loaded(tmp_path).ledger.dropped == {"flow_id": "an identifier"}
    flows.drop(columns="rate").to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(InputError, match=r"c.csv: its columns differ from a.csv's: it lacks rate"):
        loaded(tmp_path)


def test_a_second_load_reads_the_cache_until_something_changes(tmp_path, flows, monkeypatch):
    path = tmp_path / "f.csv"
    flows.to_csv(path, index=False)
    first = loaded(path)
    with monkeypatch.context() as patch:
        patch.setattr(sheets, "_from_text", None)
        again = loaded(path)
    assert again.overview() == first.overview() and again.schema.numeric == first.schema.numeric
    assert np.array_equal(again.train.features, first.train.features)
    assert loaded(path, split_seed=1).fingerprint != first.fingerprint
    path.write_text(path.read_text().replace("DDoS", "Worm"))
    assert "Worm" in loaded(path).schema.classes


def test_a_damaged_or_unwritable_cache_does_no_harm(tmp_path, flows, private_cache, monkeypatch):
    flows.to_csv(tmp_path / "f.csv", index=False)
    expected = loaded(tmp_path / "f.csv").train.features.copy()
    (stored,) = private_cache.rglob("train.npy")
    stored.write_bytes(stored.read_bytes()[:500])
    assert np.array_equal(loaded(tmp_path / "f.csv").train.features, expected)
    monkeypatch.setenv("TESTBED_CACHE", "/dev/null/cache")
    assert np.array_equal(loaded(tmp_path / "f.csv").train.features, expected)


def test_pandas_own_column_types_are_read(flows):
    special = flows.astype({"fwd_pkts": "Int64", "rate": "Sparse[float]", "proto": "category"})
    special["duration"] = pd.to_timedelta(flows.duration, unit="s")
    assert loaded(special).fingerprint == loaded(flows).fingerprint
    assert "band" in loaded(flows.assign(band=pd.qcut(flows.rate, 3))).schema.features


def test_a_dataframe_is_not_changed(flows):
    before = flows.astype({"rate": "float32"})
    given = before.copy()
    loaded(given)
    pd.testing.assert_frame_equal(given, before)


@pytest.mark.parametrize(
    "name", ["about.json", "train.npy", "test_labels.npy", "sites.npy", "flow_weights.npy"]
)
@pytest.mark.parametrize(
    "corrupt", [lambda b: b[:-3] + bytes([b[-3] ^ 1]) + b[-2:], lambda b: b"{}"]
)
def test_corrupted_cache_entry_is_rebuilt(tmp_path, flows, private_cache, name, corrupt):
    flows.to_csv(tmp_path / "f.csv", index=False)
    loaded(tmp_path / "f.csv")
    (path,) = private_cache.rglob(name)
    expected = path.read_bytes()
    path.write_bytes(corrupt(expected))
    loaded(tmp_path / "f.csv")
    assert path.read_bytes() == expected


@pytest.mark.parametrize("library", ["numpy", "pandas", "pyarrow"])
def test_cache_key_depends_on_library_version(monkeypatch, library):
    before, get_version = cache.entry_for([], None), cache.version
    monkeypatch.setattr(
        cache, "version", lambda name: "0" if name == library else get_version(name)
    )
    assert cache.entry_for([], None) != before
