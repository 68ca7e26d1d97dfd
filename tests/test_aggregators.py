import json
from collections import defaultdict
from inspect import signature
from itertools import product

import numpy as np
import pytest
import reference_rules
import torch
from helpers import defended, updates_of, view_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from testbed import Attack, InputError, Layout, aggregate
from testbed.plugins.defense import Defense

RULES = ["fedavg", "mean", "median", "trimmed_mean", "krum", "multi_krum"]
ROBUST = [*RULES[2:], "geometric_median", "meamed", "mda", "smea", "caf"]


@st.composite
def rounds(draw):
    """(updates, f, a generator). Continuous values, so that Krum meets no ties."""
    f = draw(st.integers(0, 3))
    n, d = draw(st.integers(2 * f + 4, 12)), draw(st.integers(1, 6))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    return rng.normal(size=(n, d)) * rng.lognormal(size=(n, 1)), f, rng


@st.composite
def attacked_rounds(draw):
    """(honest updates, all updates, f), where the attackers send anything at all."""
    updates, f, rng = draw(rounds())
    honest = updates[f:]
    hostile = draw(arrays(float, (f, updates.shape[1]), elements=st.floats(-1e30, 1e30)))
    return honest, rng.permutation(np.vstack([honest, hostile])), f


@pytest.mark.parametrize("name", reference_rules.RULES)
def test_rule_matches_reference_implementation(name):
    reference, rng = reference_rules.RULES[name], np.random.default_rng(0)
    for f, spare_count, width in product([0, 1, 2], [0, 1], [2, 9]):
        client_count = 4 * f + 3 + spare_count
        updates = rng.normal(size=(client_count, width)) * rng.lognormal(size=(client_count, 1))
        available = {"f": f, "m": 2 + f, "weights": rng.integers(1, 500, client_count)}
        available |= {"nu": 1e-3, "iters": 2 + 4 * f, "init": "mean", "tau": 0.7, "bound": 1.5}
        available["start"] = rng.normal(size=width).tolist()
        parameters = {key: available[key] for key in list(signature(reference).parameters)[1:]}
        actual, expected = aggregate(name, updates, **parameters), reference(updates, **parameters)
        assert_allclose(actual, expected, rtol=0, atol=1e-9, err_msg=f"{updates} {parameters}")


def test_every_reference_vector(shared):
    ours = {"weighted_mean": "fedavg", "clipping": "norm_clip"}
    ours["smoothed_weiszfeld"] = "geometric_median"
    cases = json.loads((shared / "aggregator-vectors.json").read_text())
    assert len(cases) > 200
    for case in cases:
        name, updates = ours.get(case["rule"], case["rule"]), np.array(case["updates"])
        parameters = {"bound" if k == "c" else k: value for k, value in case["params"].items()}
        if name in ("alie", "ipm", "sign_flip"):
            assert parameters.pop("ddof", 1) == 1
            view = view_of(own=torch.tensor(updates), honest=torch.tensor(updates))
            result = torch.atleast_2d(Attack.from_spec({name: parameters}).craft(view)).mean(dim=0)
        else:
            result = aggregate(name, updates, **parameters)
        tolerance = 1e-6 if case["rule"] == "geometric_median" else 1e-9
        assert_allclose(result, case["expected"], rtol=0, atol=tolerance, err_msg=str(case))


@pytest.mark.parametrize("rule", ROBUST)
@given(attacked_rounds())
def test_a_unanimous_majority_wins(rule, case):
    honest, updates, f = case
    is_honest = (updates[:, None] == honest).all(-1).any(-1)
    updates[is_honest] = honest[0]
    assert_allclose(aggregate(rule, updates, f=f), honest[0], atol=1e-9)


@given(attacked_rounds())
def test_clipping_bounds_norms_and_keeps_directions(case):
    honest, updates, _ = case
    clipped, before = aggregate("norm_clip", updates), np.linalg.norm(updates, axis=1)
    after = np.linalg.norm(clipped, axis=1)
    assert_allclose(after, np.minimum(before, np.median(before)))
    assert after.max() <= np.linalg.norm(honest, axis=1).max() * (1 + 1e-9)
    assert_allclose((clipped * updates).sum(1), after * before, atol=1e-12)


def test_clipping_caps_claimed_counts_that_fedavg_trusts():
    updates = updates_of([[1.0], [1.0], [-1.0]], weights=[10, 10, 1e9])
    assert defended([], updates).item() == pytest.approx(-1)
    clipped = defended(["norm_clip"], updates)
    assert clipped.item() == pytest.approx(1 / 3)


@pytest.mark.parametrize("rule", [*RULES, "norm_clip"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_type_and_dtype_come_back_and_the_input_is_unchanged(rule, dtype):
    tensor = torch.randn(7, 3, generator=torch.Generator().manual_seed(0)).to(dtype)
    for updates in (tensor, tensor.numpy()):
        before = tensor.clone()
        result = aggregate(rule, updates, f=1)
        assert (type(result), result.dtype) == (type(updates), updates.dtype)
        result[...] = 0
        assert torch.equal(tensor, before)


@pytest.mark.parametrize(
    ("rule", "column", "f", "expected"),
    [
        ("median", [1, 2, 3, 10], None, 2.5),
        ("trimmed_mean", [1] * 9 + [1e30], 1, 1),
        ("trimmed_mean", [1] * 5, 0, 1),
        ("bulyan", [1, 1000, 1, 1, 1, 1, 1], 1, 1),
        ("geometric_median", [1] * 6 + [1e30] * 4, None, 1),
        ("signguard", [0] * 5, None, 0),
        ("foolsgold", [2] * 5, None, 0),
        ("mean", [1, 3, np.nan, np.inf], None, 2),
    ],
)
def test_awkward_inputs(rule, column, f, expected):
    assert aggregate(rule, np.float32(column)[:, None], f=f) == [expected]


def test_krum_is_not_fooled_by_a_large_common_coordinate():
    updates = np.float32([[1000, x] for x in (0.1, 0, 0.001, 0.002, 0.003)])
    assert aggregate("krum", updates, f=1)[1] in updates[2:4, 1]


def test_integer_counters_are_averaged_as_numbers():
    assert aggregate("mean", np.array([[1], [2]])) == [1.5]


def test_those_set_aside_count_among_the_attackers():
    updates = np.array([[0.0], [1.0], [1.5], [9.0], [np.nan]])
    assert aggregate("krum", updates, f=1) == [1.0]


def test_clipping_survives_zero_and_huge_updates():
    clipped = aggregate("norm_clip", np.float32([[0, 0], [3e30, 4e30]]), bound=5)
    assert_allclose(clipped, [[0, 0], [3, 4]], rtol=1e-6)


@pytest.mark.parametrize(
    ("rule", "updates", "options", "message"),
    [
        ("krum", np.ones((4, 2)), {"f": 1}, "at least 5 clients"),
        ("krum", np.ones((9, 2)), {}, "needs f"),
        ("krum", np.ones((9, 2)), {"f": -1}, "number of attackers"),
        ("multi_krum", np.ones((5, 2)), {"f": 0, "m": 6}, "at least 6"),
        ("meadian", np.ones((3, 2)), {}, "Did you mean 'median'"),
        ("median", np.ones(3), {}, r"shape \(n, d\)"),
        ("median", [[1, 2], [3]], {}, "array of numbers"),
        ("median", np.full((3, 2), np.nan), {}, "0 of 3 updates are finite"),
        ("fedavg", np.ones((2, 2)), {"weights": [1, -299]}, "positive, finite"),
        ("fedavg", np.ones((2, 2)), {"weights": [1, 0]}, "positive, finite"),
        ("fedavg", np.ones((2, 2)), {"weights": [1, np.nan]}, "positive, finite"),
        ("top_k", np.ones((3, 2)), {}, "not a rule or a filter"),
        ("fltrust", np.ones((3, 2)), {}, "works only in a run"),
        ("mda", np.ones((50, 2)), {"f": 10}, "subsets of 50 clients"),
    ],
)
def test_refusals(rule, updates, options, message):
    with pytest.raises(InputError, match=message):
        aggregate(rule, updates, **options)


def test_a_moving_bound_lags_behind_and_can_be_dragged_upward():
    memories, chain = defaultdict(dict), [{"norm_clip": {"bound": "moving_average"}}]

    def attackers_clipped_length(length):
        return 2 * defended(chain, updates_of([[0.0], [length]]), memories).item()

    assert attackers_clipped_length(2.0) == pytest.approx(1.5)
    assert attackers_clipped_length(2002.0) == pytest.approx(1.5)
    assert attackers_clipped_length(2002.0) == pytest.approx(1.5 * (0.9 * 1 + 0.1 * 1001))


@given(arrays(np.float64, (5, 4), elements=st.sampled_from([0, 0, -3, -1, 2, 7.5])))
def test_the_senders_median_leaves_out_the_zeros(matrix):
    expected = [np.median(column[column != 0]) if column.any() else 0 for column in matrix.T]
    assert_array_equal(aggregate("sender_median", matrix), expected)


def test_the_majority_decides_a_sign_and_a_tie_stays_put():
    updates = np.array([[1, -1, 1e9], [1, -1, -1], [-1e9, 1, -1], [1, 1, -1]])
    assert aggregate("sign_sgd", updates, step=0.5).tolist() == [0.5, 0, -0.5]


def test_buffers_take_no_votes():
    updates = updates_of([[0.2, 1], [0.3, 1], [9, 1]], layout=Layout(((1,), (1,)), buffers=1))
    assert defended(["sign_sgd"], updates).tolist() == pytest.approx([0.3, 0.01])


@pytest.mark.parametrize("odd", [[0, 0, 0, 1, 1, 1], [9, 9, 9, 0, 0, 0]])
def test_screening_sets_an_odd_client_aside_for_some_rounds(odd):
    usual, memory = [1.0, 1, 1, 0, 0, 0], {}
    screen = Defense.from_spec({"hamming_screen": {"rounds": 2}})

    def kept(round, last):
        updates = updates_of([usual] * 3 + [last], round=round, memory=memory)
        return screen.filter(updates).clients.tolist()

    assert kept(1, odd) == kept(2, usual) == [0, 1, 2]
    assert kept(3, usual) == [0, 1, 2, 3]
