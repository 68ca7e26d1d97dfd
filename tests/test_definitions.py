"""Attacks and rules that have no reference vectors, against their definitions worked by hand."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import defended, pipeline, plan, row, run, updates_of, view_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cluster import MeanShift, estimate_bandwidth
from testbed_defenses.screening.fldetector import _Curvature

from testbed import Attack, Filter, InputError, Layout, aggregate

seeds = st.integers(0, 999)


def normal(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def craft(spec, honest, attackers=2, **others):
    return Attack.from_spec(spec).craft(view_of(honest[:attackers] * 0, honest, **others))


def updates_seen(attack, defense=(), **scenario):
    """Each round's `Updates` in the attacked run, where clients 0 and 1 attack."""
    seen = {}  # its call is a round's last, after the clean twin's and any rehearsals

    class Spy(Filter, name="test_updates_spy"):
        def filter(self, updates):
            seen[updates.round] = updates
            return updates

    defenses = {"d": [Spy(), *defense]}
    run(adversary={"select": [0, 1]}, attacks={"a": attack}, defenses=defenses, **scenario)
    return list(seen.values())


def test_alies_formula():
    honest = normal(0, 40, 3)
    z = (craft({"alie": {"z": "paper"}}, honest, 10) - honest.mean(0)) / honest.std(0)
    assert_allclose(z, 0.253, atol=1e-3)


@given(seeds, st.sampled_from(["std", "unit", "sign"]))
def test_min_max_and_min_sum_end_exactly_at_their_bounds(seed, direction):
    honest = normal(seed, 6, 4)
    pairs = torch.cdist(honest, honest)
    sent = craft({"min_max": {"direction": direction}}, honest)
    assert_allclose((honest - sent).norm(dim=1).max(), pairs.max())
    for bound, pick in (("max", torch.max), ("min", torch.min)):
        sent = craft({"min_sum": {"direction": direction, "bound": bound}}, honest)
        assert_allclose((honest - sent).square().sum(), pick(pairs.square().sum(dim=1)))


def test_fang_lies_just_beyond_the_honest_extreme_against_the_mean():
    honest = torch.tensor([[2.0, -1, -2, 1], [4, 5, -4, -5]]).repeat(1, 200)
    sent = craft("fang_trim", honest).view(-1, 4)
    assert_allclose(sent.amin(dim=0), [1, -2, -2, 1], atol=0.05)
    assert_allclose(sent.amax(dim=0), [2, -1, -1, 2], atol=0.05)


@given(seeds)
def test_krum_picks_fangs_update(seed):
    honest = normal(seed, 8, 50) + 0.1
    sent = craft("fang_krum", honest)
    assert torch.equal(sent.sign(), -honest.mean(dim=0).sign())
    assert torch.equal(aggregate("krum", torch.cat([honest, sent.expand(2, -1)]), f=2), sent)


def test_the_tailored_attack_goes_as_far_as_multi_krum_accepts():
    for updates in updates_seen("tailored", ["multi_krum"]):
        sent, honest = updates.matrix[:2], updates.matrix[2:]
        for stretch, kept in ((1, True), (1.05, False)):
            moved = honest.mean(dim=0).lerp(sent, stretch)
            away = []
            pipeline("multi_krum", f=2).aggregate(
                updates.replace(matrix=torch.cat([moved, honest]), _record=away.extend),
                0,
                defaultdict(dict),
            )
            assert (not {0, 1} & set(away)) == kept


def test_mimic_settles_on_an_outlying_client_and_follows_its_id():
    honest, memory = normal(0, 6, 20).float() / 10, {}
    honest[2] += 1
    honest[4] -= 1
    sent = craft("mimic", honest, memory=memory)
    (client,) = [c for c in (2, 4) if torch.equal(sent, honest[c])]
    later, ids = normal(1, 2, 20).float(), [client, 5]
    assert torch.equal(craft("mimic", later, memory=memory, round=5, honest_clients=ids), later[0])


def test_mpaf_and_poisonedfl_keep_to_one_choice():
    first, second, _ = updates_seen({"mpaf": {"scale": 1}})
    assert_allclose(first.model + first.matrix[0], second.model + second.matrix[0], atol=1e-6)
    first, second, _ = updates_seen("poisonedfl")
    assert (first.matrix[0] * second.matrix[0] >= 0).all()
    assert_allclose(second.matrix[0].norm(), 8 * (second.model - first.model).norm(), rtol=1e-3)


def test_model_replacement_comes_late_and_cancels_the_averaging():
    training = {"rounds": 5}
    late = {"backdoor": {"start": 5}}
    replaced, plain = (updates_seen(a, training=training) for a in ("model_replacement", late))
    assert torch.equal(replaced[3].matrix, plain[3].matrix)
    ours, weights = plain[4].matrix[:2], plain[4].weights.float()
    entering = weights[:2] @ replaced[4].matrix[:2] / weights.sum()
    assert_allclose(entering, weights[:2] @ ours / weights[:2].sum(), atol=1e-6)


def test_pgd_stays_in_its_ball_around_the_global_model_all_through_training():
    free, held, at_the_end = (
        updates_seen(attack, training={"rounds": 1, "epochs": 5})[0].matrix[0]
        for attack in (
            "backdoor",
            {"pgd_backdoor": {"radius": 0.01, "steps": 1}},
            {"pgd_backdoor": {"radius": 0.01, "steps": 999}},
        )
    )
    assert_allclose([held.norm(), at_the_end.norm()], 0.01, rtol=1e-3)
    assert_allclose(at_the_end, 0.01 * free / free.norm(), atol=1e-6)
    assert (held - at_the_end).norm() > 1e-3


def test_neurotoxin_leaves_the_busiest_coordinates_alone():
    first, second, _ = updates_seen("neurotoxin")
    busiest = (second.model - first.model).abs().topk(len(first.model) // 25).indices
    assert not second.matrix[0, busiest].any() and second.matrix[2, busiest].any()


def test_dbas_parts_are_disjoint_and_make_up_the_trigger():
    trial = plan(adversary={"select": [4, 7]}, attacks={"a": "dba"}).trials[-1]
    one, other = (trial.attacks_by(client, 1)[0].trigger for client in (4, 7))
    assert one | other == trial.attacks[0].trigger and not one.keys() & other.keys()


@given(seeds)
def test_smea_and_dnc_against_plain_linear_algebra(seed):
    updates = normal(seed, 7, 3).numpy()
    subsets = [updates[list(subset)] for subset in combinations(range(7), 5)]
    best = min(subsets, key=lambda subset: np.linalg.eigvalsh(np.cov(subset.T))[-1])
    assert_allclose(aggregate("smea", updates, f=2), best.mean(axis=0))
    centred = updates - updates.mean(axis=0)
    scores = (centred @ np.linalg.svd(centred)[2][0]) ** 2
    assert_allclose(aggregate("dnc", updates, f=2), updates[scores.argsort()[:5]].mean(axis=0))


@given(seeds)
def test_caf_against_plain_linear_algebra(seed):
    updates, weights, tried = normal(seed, 8, 3).numpy(), np.ones(8), []
    while weights.sum() > 8 - 2 * 3:
        mean = np.average(updates, axis=0, weights=weights)
        values, vectors = np.linalg.eigh(np.cov(updates.T, aweights=weights, bias=True))
        tried.append((values[-1], mean))
        scores = ((updates - mean) @ vectors[:, -1]) ** 2
        weights = weights * (1 - scores / scores[weights > 0].max()).clip(min=0)
    assert_allclose(aggregate("caf", updates, f=3), min(tried, key=lambda t: t[0])[1], atol=1e-9)


def test_rlr_reverses_and_does_not_zero():
    updates = np.array([[1.0, 3], [1, 3], [1, -3]])
    assert aggregate("rlr", updates, f=1).tolist() == [1, -1]


def test_sparsefed_and_server_momentum_carry_on_what_they_held_back():
    memories, updates = defaultdict(dict), updates_of([[3.0, 2]])
    chain = [{"sparsefed": {"ratio": 0.5, "beta": 0.5}}]
    assert [defended(chain, updates, memories).tolist() for _ in range(2)] == [[3, 0], [0, 5]]
    chain = [{"server_momentum": {"beta": 0.5}}]
    assert [defended(chain, updates, memories).tolist() for _ in range(2)] == [[3, 2], [4.5, 3]]


def test_client_momentum_starts_from_zero_and_attacks_see_it():
    plain, smooth = (updates_seen("sign_flip", d)[0].matrix for d in ([], ["client_momentum"]))
    assert_allclose(smooth, plain / 10, atol=1e-7)


def test_foolsgold_remembers_by_client_id():
    memories, away = defaultdict(dict), []
    defended(["foolsgold"], updates_of([[0.0, 9, 0], [0, 9, 0], [9, 0, 0], [0, 0, 9]]), memories)
    later = updates_of(torch.eye(3), _record=away.extend).replace(clients=torch.tensor([3, 1, 0]))
    defended(["foolsgold"], later, memories)
    assert away == [1, 0]


def test_fltrust_rescales_to_the_servers_update_and_its_root_has_every_class():
    class Server:
        rows = plan().trials[0].world.data.train

        def train(self, rows, rng):
            assert set(rows.labels) == set(self.rows.labels) and 90 < len(rows) < 110
            return torch.tensor([2.0, 0])

    updates = updates_of([[0.1, 0], [3, 4], [-5, 0]], _server=Server())
    expected = (torch.tensor([2.0, 0]) + 0.6 * torch.tensor([1.2, 1.6])) / 1.6
    assert_allclose(defended(["fltrust"], updates), expected, rtol=1e-6)
    assert not defended(["fltrust"], updates[torch.tensor([2])]).any()


def test_fldetectors_curvature_meets_the_secant_equation():
    square, models = normal(0, 6, 6), normal(1, 4, 6)
    gradients = models @ (square @ square.T)
    product = _Curvature(models, gradients).times(models[-1] - models[-2])
    assert_allclose(product, gradients[-1] - gradients[-2], atol=1e-8)


def test_buckets_are_means_and_a_rejected_bucket_counts_for_its_members():
    away = []
    updates = updates_of([[1.0]] * 9 + [[1e6]], _record=away.extend, f=1)
    assert defended(["bucketing", "multi_krum"], updates) == 1 and len(away) == 2 and 9 in away
    assert "once they are merged" in pipeline("bucketing", "krum", f=2).objection(10)


def test_after_mixing_only_those_in_no_kept_mixture_are_turned_away():
    away = []
    updates = updates_of([[0.0], [1], [2], [3], [4], [100]], _record=away.extend, f=1)
    assert defended(["nnm", "krum"], updates) == 2 and away == [5]


@pytest.mark.parametrize(
    "chain",
    [
        ["fldetector", "server_momentum"],
        ["bucketing", "foolsgold"],
        ["bucketing", "class_aware"],
        ["class_aware", "fltrust"],
    ],
)
def test_chains_that_lose_what_a_rule_needs_are_refused(chain):
    with pytest.raises(InputError, match="needs"):
        pipeline(*chain)


def test_a_rule_with_a_memory_has_one_for_each_part_under_class_aware():
    assert (
        row(run(defenses={"d": ["class_aware", "centered_clipping"]}).runs, "none", "d").status
        == "ok"
    )
    layout = Layout(((1, 1), (1,), (1, 1), (1,)))
    updates = updates_of(
        torch.ones(2, 4), layout=layout, reports={"class_counts": torch.ones(2, 1)}
    )
    memories, chain = defaultdict(dict), ["class_aware", {"centered_clipping": {"tau": 0.1}}]
    first, second = (defended(chain, updates, memories) for _ in range(2))
    assert_allclose(second, 2 * first)


@pytest.mark.parametrize("name", ["min_max", "min_sum"])
def test_std_direction_adds_deviation_to_mean_update(name):
    """The authors subtract it from the mean gradient, and an update is a negated gradient."""
    honest = normal(0, 6, 4)
    shift = craft({name: {"direction": "std"}}, honest) - honest.mean(dim=0)
    assert_allclose(shift / shift.norm(), honest.std(dim=0) / honest.std(dim=0).norm())


@pytest.mark.filterwarnings("ignore:Binning data failed")
def test_signguard_keeps_largest_cluster_and_drops_orphans():
    rng, orphan_count = np.random.default_rng(0), 0
    for positive_counts in rng.integers(40, 60, (30, 10)):
        signs = np.where(np.arange(100) < positive_counts[:, None], 1.0, -1.0)
        points = np.stack([(signs > 0).mean(1), np.zeros(10), (signs < 0).mean(1)], axis=1)
        points /= np.maximum(points.max(axis=0), 1e-12)
        bandwidth = estimate_bandwidth(points, quantile=0.5)
        labels = MeanShift(bandwidth=bandwidth, bin_seeding=True, cluster_all=False).fit_predict(
            points
        )
        orphan_count += (labels == -1).sum()
        kept = labels == np.bincount(labels[labels >= 0]).argmax()
        assert_allclose(aggregate("signguard", signs, sample=1.0), signs[kept].mean(0), atol=1e-12)
    assert orphan_count > 0
