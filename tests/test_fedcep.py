from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import defended, pipeline, plan, row, run, updates_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from testbed import Batch, Defense, Filter, Layout

LAYOUT = Layout(((2, 3), (2,), (4, 2), (4,)))
RULES = ["fedavg", "mean", "median", "trimmed_mean", "krum", "multi_krum", "sender_median"]


def class_aware(chain, matrix, counts, **options):
    updates = updates_of(matrix, layout=LAYOUT, reports={"class_counts": counts}, **options)
    return defended(chain, updates)


@pytest.mark.parametrize("rule", RULES)
@given(arrays(bool, (7, 4)), st.integers(0, 99))
def test_a_client_without_a_class_cannot_move_its_row(rule, holds, seed):
    matrix = torch.randn(7, LAYOUT.size, generator=torch.Generator().manual_seed(seed))
    tampered = matrix.clone()
    for client, label in np.argwhere(~holds):
        tampered[client, LAYOUT.class_rows[label]] = -1e6
    counts, chain = torch.from_numpy(holds).float(), ["class_aware", rule]
    result = class_aware(chain, tampered, counts, f=2)
    assert_array_equal(result, class_aware(chain, matrix, counts, f=2))
    assert not result[LAYOUT.class_rows[~holds.any(0)]].any()


@pytest.mark.parametrize(("weights", "first_row"), [("equal", 1.5), ("counts", 1.25)])
def test_the_encoder_is_weighed_by_examples_and_holders_as_asked(weights, first_row):
    matrix = torch.tensor([[1.0], [2.0], [6.0]]).repeat(1, LAYOUT.size)
    counts = torch.tensor([[3.0, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0]])
    result = class_aware([{"class_aware": {"weights": weights}}], matrix, counts, weights=[2, 1, 1])
    assert (result[LAYOUT.encoder] == 2.5).all()
    assert result[LAYOUT.class_rows][:, 0].tolist() == [first_row, 3.5, 6, 0]


def round_of(counts, centroids, **options):
    reports = {"class_counts": torch.tensor(counts), "centroids": torch.tensor(centroids)}
    return updates_of(
        torch.zeros(len(counts), LAYOUT.size), layout=LAYOUT, reports=reports, **options
    )


def test_centroids_are_weighed_by_counts_smoothed_and_kept_while_a_class_is_away():
    memories, chain = defaultdict(dict), ["centroid_distillation"]
    first = [[[4.0, 0], [1, 1], [0, 0], [0, 0]], [[0, 4], [9, 9], [0, 0], [0, 0]]]
    defended(chain, round_of([[3, 1, 0, 0], [1, -5, 0, 0]], first), memories)
    defended(chain, round_of([[1, 0, 2, 0]], [[[13.0, 1], [0, 0], [5, 5], [0, 0]]]), memories)
    expected = torch.tensor([[4.0, 1], [1, 1], [5, 5], [0, 0]])
    assert torch.allclose(memories["centroid_distillation"]["centroids"], expected)


@pytest.mark.parametrize(("round", "pull"), [(1, 0.5), (3, 0.3), (6, 0), (10, 0)])
def test_guidance_turns_only_rare_rows_with_few_holders_and_only_early(round, pull):
    # Class 0 is common, 1 is rare with three holders, 2 is rare with one, and 3 was never seen.
    counts = [[1000, 1, 1, 0], [0, 1, 0, 0], [0, 1, 0, 0]]
    centroids = [[[0.0, 7]] * 3 + [[0, 0]]] * 3
    model = torch.ones(LAYOUT.size)
    model[LAYOUT.class_rows[:, :2]] = torch.tensor([[1.0, 0], [2, 0], [3, 0], [2, 0]])
    updates = round_of(counts, centroids, model=model, round=round, rounds=10)
    expected = torch.zeros(LAYOUT.size)
    expected[LAYOUT.class_rows[2, :2]] = pull * torch.tensor([0 - 3.0, 2 - 0])
    assert torch.allclose(defended(["centroid_guidance"], updates), expected)


def test_distillation_is_the_weighted_mse_to_the_known_centroids():
    labels = np.array([0, 1])
    client = SimpleNamespace(
        broadcast=torch.tensor([[1.0, 3], [0, 0]]), rows=SimpleNamespace(labels=labels)
    )
    penalty = Defense.from_spec("centroid_distillation").penalty(client)
    batch = Batch(torch.tensor([[2.0, 1], [50, 50]]), None, torch.tensor(labels), None, None)
    assert penalty(batch).item() == pytest.approx(0.1 * (1 + 4) / 4)


def test_distillation_waits_for_its_warm_up_and_its_traffic_is_counted():
    defenses = {"mkd": {"centroid_distillation": {"start": 3, "weight": 5}}}
    results = run(federation={"clients": 2, "partition": "iid"}, defenses=defenses)
    plain, distilled = (results.rounds.query(f"defense == '{d}'") for d in ("fedavg", "mkd"))
    assert plain.macro_f1.tolist()[:2] == distilled.macro_f1.tolist()[:2]
    assert row(results.runs).model_hash != row(results.runs, defense="mkd").model_hash
    extra = distilled[["bytes_up", "bytes_down"]].to_numpy() - plain[["bytes_up", "bytes_down"]]
    counts, centroids = 8 * 4, 1 + 8 * 64 * 4
    assert extra.bytes_up.tolist() == [2 * (counts + centroids)] * 3
    assert extra.bytes_down.tolist() == [2, 2, 2 * centroids]


def test_a_client_reports_its_trained_models_mean_features():
    seen = []

    class Spy(Filter, name="test_centroid_spy"):
        def filter(self, updates):
            seen.append(updates)
            return updates

    run(defenses={"spy": ["centroids", "class_counts", Spy()]})
    world, updates = plan().trials[0].world, seen[0]
    rows = world.data.train[world.shards[3]]
    layers = world.layout.split(updates.model + updates.matrix[3])
    features = torch.from_numpy(rows.features)
    for weight, bias in (layers[:2], layers[2:4]):
        features = (features @ weight.T + bias).relu()
    for label, count in enumerate(updates.reports["class_counts"][3]):
        members = features[rows.labels == label]
        assert count == len(members)
        expected = members.mean(dim=0).nan_to_num()
        assert torch.allclose(updates.reports["centroids"][3, label], expected, atol=1e-5)


def test_fedcep_is_its_parts_and_a_part_that_is_named_takes_the_defaults_place():
    stages = {s.name: s for s in pipeline("fedcep", {"centroid_guidance": {"holders": 1}}).stages}
    parts = "centroid_distillation class_counts centroids class_aware fedavg centroid_guidance"
    assert list(stages) == parts.split() and stages["centroid_guidance"].holders == 1
