"""The rules' fast paths, which small examples never reach, against plain NumPy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from testbed_defenses.columns import ranked
from testbed_defenses.geometry import norms, squared_distances

import testbed
from testbed.federation.trainer import single_threaded

RULES = ["median", "trimmed_mean", "meamed", "krum", "bulyan", "geometric_median", "nnm"]


def wide(clients=11, dtype=np.float32):
    return np.random.default_rng(0).standard_normal((clients, 60_001)).astype(dtype)


@pytest.mark.parametrize("clients", range(1, 28))
def test_columns_are_sorted_for_any_number_of_clients(clients):
    block = np.random.default_rng(clients).integers(0, 5, (clients, 20_000)).astype(np.float32)
    assert np.array_equal(ranked(block, 0, clients), np.sort(block, axis=0))


@pytest.mark.parametrize("clients", [6, 11, 30])
def test_meamed_gives_ties_to_the_first(clients):
    updates = wide(clients).round()
    order = np.argsort(np.abs(updates - np.median(updates, axis=0)), axis=0, kind="stable")
    expected = np.take_along_axis(updates, order[:-2], axis=0).mean(axis=0)
    assert np.allclose(testbed.aggregate("meamed", updates, f=2), expected, atol=1e-6)


@pytest.mark.parametrize("offset", [0, 30, 1e9])
def test_distances_hold_far_from_zero_and_beside_an_outlier(offset):
    updates = wide(dtype=np.float64) + offset
    updates[0] *= 1e30
    found = squared_distances(torch.from_numpy(updates))
    assert np.allclose(found, cdist(updates, updates, "sqeuclidean"), rtol=1e-9)
    assert np.allclose(norms(torch.from_numpy(updates)), np.linalg.norm(updates, axis=1))


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize("iters", [3, 8])
def test_weiszfeld_steps_agree_with_the_formula(iters, scale):
    updates = wide() * np.arange(1, 12, dtype=np.float32)[:, None] * np.float32(scale)
    centre = np.zeros(updates.shape[1])
    for _ in range(iters):
        centre = np.average(updates, 0, 1 / np.linalg.norm(updates - centre, axis=1))
    found = testbed.aggregate("geometric_median", updates, iters=iters, nu=scale, init="zero")
    assert np.allclose(found / scale, centre / scale, atol=1e-4)


@pytest.mark.parametrize("rule", RULES)
def test_threads_change_no_bit(rule):
    with single_threaded():
        alone = testbed.aggregate(rule, wide(), f=2)
        torch.set_num_threads(3)
        assert np.array_equal(testbed.aggregate(rule, wide(), f=2), alone)


def test_a_result_never_shares_the_callers_memory():
    class Passing(testbed.Filter):
        name = "passing"

        def filter(self, updates):
            return updates

    updates = wide()
    assert not np.shares_memory(testbed.aggregate(Passing(), updates), updates)
    updates.flags.writeable = False
    assert np.array_equal(testbed.aggregate("median", updates[::-1]), np.median(updates, axis=0))
