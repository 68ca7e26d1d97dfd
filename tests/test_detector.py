"""A saved model encodes as training did, fails closed, and keeps private text out."""

import stat
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUICK, loaded, plan
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import testbed
from testbed import Detector, InputError, Model
from testbed.data import synthetic
from testbed.results.detector import serialised
from testbed.scenario.plan import make_plan

ROW_COUNT = 90
COLUMNS = {
    "float": lambda rng: rng.lognormal(size=ROW_COUNT),
    "float32": lambda rng: rng.normal(size=ROW_COUNT).astype("f4"),
    "infinite": lambda rng: rng.choice([np.inf, -np.inf, 0.5, 7.0, -3.0], ROW_COUNT),
    "integer": lambda rng: pd.array(rng.integers(50, size=ROW_COUNT), "Int64"),
    "boolean": lambda rng: pd.array(rng.random(ROW_COUNT) < 0.5, "boolean"),
    "decimal": lambda rng: [Decimal(int(n)) / 4 for n in rng.integers(90, size=ROW_COUNT)],
    "duration": lambda rng: pd.to_timedelta(rng.integers(2 * 10**8, size=ROW_COUNT), unit="ms"),
    "duration_s": lambda rng: rng.integers(500, size=ROW_COUNT).astype("m8[s]"),
    "text": lambda rng: rng.choice(
        ["None", "NA", "TCP", "tcp", " x y", "0", "0.0", "-"], ROW_COUNT
    ),
    "category": lambda rng: pd.Categorical(rng.choice(["None", "é", "ShAD", "a=b"], ROW_COUNT)),
    "hex": lambda rng: [hex(n) for n in rng.integers(40, size=ROW_COUNT)],
    "list": lambda rng: rng.integers(9, size=(ROW_COUNT, 2)).tolist(),
    "ip.ttl": lambda rng: rng.choice(["64", "64,128", "32"], ROW_COUNT),
}


def save_untrained_model(path, source, frame=None):
    scenario = testbed.Scenario.of(
        {"data": source, "seeds": [0], "model": {"mlp": {"hidden": [2]}}}
    )
    world = make_plan("test", scenario, frame).trials[0].world
    path.write_bytes(serialised(world, world.initial_weights))
    return world.data


@settings(max_examples=60)
@given(
    kinds=st.sets(st.sampled_from(sorted(COLUMNS)), min_size=1, max_size=5),
    source=st.sampled_from(["frame", "csv", "parquet"]),
    scaling=st.sampled_from(["standard", "minmax"]),
    missing_fraction=st.sampled_from([0, 0.2]),
    seed=st.integers(0, 99),
)
def test_encode_equals_training_encoding(
    tmp_path_factory, kinds, source, scaling, missing_fraction, seed
):
    directory, rng = tmp_path_factory.mktemp("source"), np.random.default_rng(seed)
    frame = pd.DataFrame({kind: COLUMNS[kind](rng) for kind in sorted(kinds)})
    frame = frame.mask(rng.random(frame.shape) < missing_fraction)
    frame = frame.assign(
        size=rng.normal(size=ROW_COUNT), label=rng.choice(["Benign", "DoS"], ROW_COUNT)
    )
    options = {"scaling": scaling, "keep": sorted(kinds)}
    if source != "frame":
        options["source"] = str(directory / f"f.{source}")
        getattr(frame, f"to_{source}")(options["source"], index=False)
        frame = getattr(pd, f"read_{source}")(options["source"])
    data = save_untrained_model(directory / "model", options, frame if source == "frame" else None)
    actual = Detector.load(directory / "model").encode(frame)
    expected = np.concatenate([data.train.features, data.test.features])
    assert sorted(map(tuple, actual)) == sorted(map(tuple, expected))


@pytest.mark.parametrize(("decimal", "grouping"), [(",", "."), (".", ",")])
def test_encode_uses_the_training_decimal_mark(tmp_path, flows, decimal, grouping):
    flows["total"] = [f"{1000 + n * 7919 % 80_000:,}".replace(",", grouping) for n in range(600)]
    flows.to_csv(path := tmp_path / "f.csv", index=False, sep=";", decimal=decimal)
    data = save_untrained_model(tmp_path / "model", {"source": str(path)})
    expected = sorted(map(tuple, (data.train + data.test).features))
    frame = pd.read_csv(path, sep=";", decimal=decimal)
    for rows in (frame, frame.astype(object), pd.read_csv(path, sep=";", dtype=str)):
        assert sorted(map(tuple, Detector.load(tmp_path / "model").encode(rows))) == expected


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_encode_reads_parquet_lists_and_bytes(tmp_path, flows, backend):
    flows["raw"] = [b"\xff\xfe", b"ab"] * 300
    flows["sizes"] = np.random.default_rng(0).integers(99, size=(600, 3)).tolist()
    flows.to_parquet(path := tmp_path / "f.parquet", index=False)
    data = save_untrained_model(tmp_path / "model", {"source": str(path)})
    detector = Detector.load(tmp_path / "model")
    actual = detector.encode(pd.read_parquet(path, dtype_backend=backend))
    assert sorted(map(tuple, actual)) == sorted(map(tuple, (data.train + data.test).features))
    with pytest.raises(InputError, match="lists of 3 numbers"):
        detector.encode(flows.assign(sizes=[[1, 2]] * 600))


@pytest.mark.parametrize("cell", [np.nan, None, "", "-"])
def test_empty_flow_is_rejected(tmp_path, flows, cell):
    flows.loc[::7, "proto"] = None
    save_untrained_model(tmp_path / "model", {}, flows)
    detector, flows = Detector.load(tmp_path / "model"), flows.astype(object)
    assert len(detector.predict(flows)) == 600 and detector.predict(flows[:0]).empty
    flows.loc[17] = cell
    with pytest.raises(InputError, match=r"index 17\) have no value in any feature"):
        detector.predict(flows)


def test_diverged_model_does_not_predict_benign(tmp_path):
    world = plan().trials[0].world
    (tmp_path / "model").write_bytes(serialised(world, world.initial_weights * torch.nan))
    with pytest.raises(InputError, match="non-finite output"):
        Detector.load(tmp_path / "model").predict(synthetic.generate().head(3))


def test_any_changed_byte_is_rejected(tmp_path, flows):
    save_untrained_model(path := tmp_path / "model", {}, flows)
    content = path.read_bytes()
    for index in range(0, len(content), 7):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(InputError, match=r"corrupted|not a model"):
            Detector.load(path)


def test_private_categories_stay_out_of_every_output(tmp_path, flows):
    flows["user"] = np.where(flows.rate > flows.rate.median(), "alice.admin", "bob.guest")
    run = testbed.run(QUICK, data=flows, engine="local", out=tmp_path).runs.iloc[0]
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        assert b"alice.admin" not in path.read_bytes(), path
    assert stat.S_IMODE((tmp_path / run.model_file).stat().st_mode) == 0o600
    detector = Detector.load(tmp_path / run.model_file)
    assert "proto=tcp" in detector.inputs
    data = loaded(flows, **QUICK["data"])
    encoded = detector.encode(flows)[:, data.schema.inputs.index("user=alice.admin")]
    assert encoded.tolist() == (flows.user == "alice.admin").tolist()


class WithExtraState(nn.Sequential):
    def get_extra_state(self):
        return {"version": 3}

    def set_extra_state(self, state):
        assert state == {"version": 3}


class Unusual(Model, name="test_unusual"):
    has_extra_state: bool = False
    norm: dict = {}  # noqa: RUF012

    def build(self, inputs, classes):
        layers = [
            nn.Linear(inputs, 8),
            nn.Tanh(),
            nn.BatchNorm1d(8, **self.norm),
            nn.Linear(8, classes),
        ]
        return (WithExtraState if self.has_extra_state else nn.Sequential)(*layers)


@pytest.mark.parametrize(
    "model", [Unusual(has_extra_state=True), Unusual(norm={"track_running_stats": False})]
)
def test_unusual_module_trains_saves_and_predicts(tmp_path, flows, model):
    """Every client's last batch has one row."""
    size = len(loaded(flows).train)
    scenario = QUICK | {"model": model, "federation": {"clients": 1}}
    scenario["training"] = {"rounds": 2, "batch_size": size - 1}
    run = testbed.run(scenario, data=flows, engine="local", out=tmp_path).runs.iloc[0]
    assert run.status == "ok", run.error
    detector = Detector.load(tmp_path / run.model_file)
    assert detector.predict(flows[:1])[0] in detector.classes


def test_cumulative_batch_norm_averages_over_all_rounds(tmp_path, flows):
    """With one full batch a round, each round's mean must count equally."""
    means = []
    for rounds, momentum in [(1, 1.0), (2, 1.0), (3, 1.0), (3, None)]:
        scenario = QUICK | {"model": Unusual(norm={"momentum": momentum})}
        scenario |= {"federation": {"clients": 1}}
        scenario["training"] = {"rounds": rounds, "batch_size": 1000, "lr": 2.0}
        run = testbed.run(scenario, data=flows, engine="local", out=tmp_path).runs.iloc[0]
        module = Detector.load(tmp_path / run.model_file).module
        means.append(module[2].running_mean)
    torch.testing.assert_close(means[3], torch.stack(means[:3]).mean(dim=0))
    assert (means[3] - means[2]).abs().max() > 1e-3
