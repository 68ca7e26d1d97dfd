import numpy as np
import pytest
from helpers import QUICK, loaded
from hypothesis import given
from hypothesis import strategies as st

import testbed
from testbed.data.partition import Partition
from testbed.scenario.plan import make_plan


@pytest.fixture(scope="module")
def data(_generated):
    frame = _generated.copy()
    frame.loc[0, "Label"] = "Lonely"
    return loaded(frame)


def shards(data, spec, clients, seed=0):
    return Partition.from_spec(spec).shards(data, clients, np.random.default_rng(seed))


def class_counts(data, spec, clients):
    classes = len(data.schema.classes)
    found = shards(data, spec, clients)
    return np.array([np.bincount(data.train.labels[shard], minlength=classes) for shard in found])


def skew(counts):
    """How far the clients' mixes of classes are from the whole's, in total variation."""
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return np.abs(counts - expected).sum() / counts.sum() / 2


@given(
    spec=st.one_of(
        st.sampled_from(["iid", "k_classes"]),
        st.builds(
            lambda name, alpha: {name: {"alpha": alpha}},
            st.sampled_from(["dirichlet", "quantity"]),
            st.sampled_from([1e-9, 0.01, 0.5, 1000.0]),
        ),
    ),
    clients=st.sampled_from([5, 10, 1000, 8001]),
    seed=st.integers(0, 99),
)
def test_every_row_has_one_client_and_every_client_a_row(data, spec, clients, seed):
    found = shards(data, spec, clients, seed)
    assert len(found) == clients and min(map(len, found)) >= 1
    assert np.array_equal(np.sort(np.concatenate(found)), np.arange(len(data.train)))


def test_alpha_sets_the_skew(data):
    iid = class_counts(data, "iid", 10)
    flat, usual, sharp = (
        class_counts(data, {"dirichlet": {"alpha": a}}, 10) for a in (1000, 0.5, 0.01)
    )
    assert skew(flat) <= skew(iid) < 0.05 and np.ptp(iid.sum(1)) <= 1
    assert np.ptp(flat.sum(1)) < 0.1 * flat.sum(1).mean()
    assert 0.2 < skew(usual) < skew(sharp)


def test_quantity_skews_sizes_but_not_classes(data):
    counts = class_counts(data, "quantity", 10)
    assert skew(counts) < 0.05 and counts.sum(1).max() > 5 * counts.sum(1).min()


def test_each_client_holds_k_classes(data):
    assert (class_counts(data, {"k_classes": {"k": 3}}, 10) > 0).sum(1).tolist() == [3] * 10
    with pytest.raises(testbed.InputError, match="9 classes"):
        shards(data, {"k_classes": {"k": 2}}, 4)


def world_of(frame=None, **scenario):
    return make_plan("test", testbed.Scenario.of(QUICK | scenario), frame).trials[0].world


def test_sites_come_from_a_column_that_the_model_does_not_see(flows):
    flows["office"] = np.where(flows.label == "DoS", "A", np.where(flows.index % 3, "B", "C"))
    partition = {"by_column": {"column": "Office"}}
    world = world_of(flows, federation={"partition": partition})
    held = [set(world.data.train.labels[shard]) for shard in world.shards]
    assert len(held) == 3 and {world.data.schema.class_id("DoS")} in held
    assert "office" not in world.data.schema.features
    pooled = world_of(flows, federation={"partition": partition, "clients": 2})
    small, middle, large = sorted(map(len, world.shards))
    assert sorted(map(len, pooled.shards)) == sorted([small + middle, large])
    with pytest.raises(testbed.InputError, match="finds 3 site"):
        world_of(flows, federation={"partition": partition, "clients": 4})


def test_sites_come_from_files(tmp_path, flows):
    for name, rows in flows.groupby(flows.label == "Benign"):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    world = world_of(data=str(tmp_path), federation={"partition": "by_file"})
    is_benign = world.data.train.labels == world.data.schema.benign
    assert [set(is_benign[shard]) for shard in world.shards] == [{False}, {True}]


def test_a_class_with_one_row_is_named_and_left_out_of_macro_f1(flows, capsys):
    flows.loc[0, "label"] = "Lonely"
    results = testbed.run(QUICK, data=flows, engine="local", verbose=True)
    assert "Lonely: no test rows, so left out of macro-F1" in capsys.readouterr().out
    classes = results.classes.set_index("class")
    assert classes.support["Lonely"] == 0 and np.isnan(classes.f1["Lonely"])
    assert results.runs.macro_f1[0] == pytest.approx(classes.f1.mean())
