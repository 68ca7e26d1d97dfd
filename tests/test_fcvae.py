import numpy as np
import pytest
import torch
from helpers import plan, row, run
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from testbed_defenses.fcvae import vae
from testbed_defenses.fcvae.quality import frechet_distance
from testbed_defenses.fcvae.statistics import Statistics

from testbed import Attack, InputError, Objective
from testbed.federation.trainer import single_threaded

SKEWED = {"clients": 3, "partition": {"k_classes": {"k": 4}}}


def fcvae(**parameters):
    return {"fcvae": {"epochs": 2, **parameters}}


def rows_trained_on(defense, **scenario):
    """By round, each client's rows. With an attack, the attacked run's."""
    seen = []

    class Spy(Objective, name="test_rows_spy"):
        def penalty(self, client):
            seen.append(client.rows)

    runs = run(federation=SKEWED, defenses={"d": [defense, Spy()]}, **scenario).runs
    assert set(runs.status) == {"ok"}, runs.error.dropna().iloc[0]
    seen = seen[1::2] if "attacks" in scenario else seen
    return [seen[start : start + 3] for start in range(0, len(seen), 3)]


@pytest.fixture(scope="module")
def world():
    return plan(federation=SKEWED).trials[0].world


def counts(rows):
    return np.bincount(rows.labels, minlength=8)


def real_counts(world):
    return np.array([counts(world.data.train[shard]) for shard in world.shards])


@given(
    arrays(np.float32, (30, 2), elements=st.floats(-100, 100, width=32)),
    arrays(np.int64, 30, elements=st.integers(0, 2)),
    arrays(np.int64, 30, elements=st.integers(0, 3)),
)
def test_pooled_statistics_equal_those_of_the_pooled_rows(values, labels, owners):
    tables = [
        Statistics.of(torch.tensor(values[owners == c]), torch.tensor(labels[owners == c]), 3)
        for c in range(4)
    ]
    pooled = Statistics.from_table(torch.stack([each.table() for each in tables])).pooled()
    for label in np.unique(labels):
        together = values[labels == label].astype(float)
        assert pooled.counts[label] == np.bincount(owners[labels == label]).max()
        assert np.allclose(pooled.means[label], together.mean(axis=0), atol=1e-9)
        assert np.allclose(pooled.variances[label], together.var(axis=0), atol=1e-9)


@pytest.mark.parametrize("defense", [fcvae(), fcvae(space="latent"), "pooled_gaussian"])
def test_every_class_is_topped_up_to_the_largest_count_and_a_margin(world, defense):
    for rows, shard in zip(rows_trained_on(defense)[0], world.shards, strict=True):
        assert counts(rows).tolist() == (real_counts(world).max(axis=0) + 50).tolist()
        assert np.array_equal(rows.features[: len(shard)], world.data.train.features[shard])
        low, high = world.data.schema.bounds
        assert (rows.features >= low - 1e-5).all() and (rows.features <= high + 1e-5).all()


@pytest.mark.parametrize("defense", [fcvae(absent_classes=False), "oversample"])
def test_absent_classes_can_stay_absent(world, defense):
    real = real_counts(world)
    topped_up = [counts(rows) for rows in rows_trained_on(defense)[0]]
    assert np.array_equal(topped_up, (real.max(axis=0) + 50) * (real > 0))


@pytest.mark.parametrize("defense", [fcvae(margin=500), {"pooled_gaussian": {"margin": 500}}])
def test_generated_rows_of_a_class_that_a_client_lacks_look_like_the_real_ones(world, defense):
    label = np.flatnonzero(real_counts(world)[0] == 0)[0]
    made, real = (
        rows.features[rows.labels == label][:, : len(world.data.schema.numeric) // 2]
        for rows in (rows_trained_on(defense)[0][0], world.data.train)
    )
    assert np.median(np.abs(made.mean(axis=0) - real.mean(axis=0))) < 0.05
    assert np.median(np.abs(made.std(axis=0) - real.std(axis=0))) < 0.05


@single_threaded()
def test_the_vae_learns_what_each_class_looks_like():
    rng, labels = np.random.default_rng(0), torch.arange(512) % 2
    looks = torch.tensor([[0.1, 0.9, 0.5], [0.9, 0.1, 0.5]])
    decoder, codes = vae.train(looks[labels], torch.eye(2)[labels], 4, 40, rng)
    assert torch.allclose(vae.decode(decoder, codes, torch.eye(2)[labels]), looks[labels], atol=0.1)


@pytest.mark.parametrize(("regenerate", "same"), [(None, [True, True]), (2, [True, False])])
def test_rows_are_drawn_again_only_if_asked(regenerate, same):
    first, *later = (rows[0].features for rows in rows_trained_on(fcvae(regenerate=regenerate)))
    assert [np.array_equal(first, features) for features in later] == same


def test_noise_on_the_statistics_moves_the_generated_rows():
    plain, noisy = (rows_trained_on(fcvae(noise=noise))[0][0] for noise in (0, 0.1))
    assert np.array_equal(plain.labels, noisy.labels)
    assert np.abs(plain.features - noisy.features).mean() > 0.1


def test_the_frechet_filter_judges_only_classes_that_a_client_holds(world):
    real, kept = real_counts(world)[0], counts(rows_trained_on(fcvae(frechet=1e-6))[0][0])
    assert np.array_equal(kept[real > 1], real[real > 1]) and kept[real == 0].all()
    assert (counts(rows_trained_on(fcvae(frechet=100))[0][0]) > real).all()


def test_the_frechet_distance_of_a_shifted_and_stretched_sample():
    sample = torch.randn(500, 3, generator=torch.Generator().manual_seed(0)).double()
    sample -= sample.mean(dim=0)
    expected = (3 * 2**2 + sample.var(dim=0).sum()).sqrt().item()
    assert frechet_distance(sample, 2 * sample + 2) == pytest.approx(expected)


def test_the_confidence_filter_waits_for_a_trained_model(world):
    first, second, _ = (len(rows[0]) for rows in rows_trained_on(fcvae(confidence=0.3)))
    assert len(world.shards[0]) < second < first == sum(real_counts(world).max(axis=0) + 50)


def test_a_seeds_vaes_are_trained_once_for_all_runs_with_the_same_rows(monkeypatch):
    trained, train = [], vae.train
    monkeypatch.setattr(vae, "train", lambda *given: trained.append(1) or train(*given))
    scenario = {"federation": SKEWED, "adversary": {"clients": 1}}
    defenses = {"a": fcvae(space="latent", noise=0.1), "b": [fcvae(noise=0.1), "median"]}
    attacks = {"noise": "gaussian_noise", "flip": "label_flip"}
    grid = run(**scenario, attacks=attacks, defenses=defenses, sweep={"training.rounds": [2, 3]})
    assert len(trained) == 3 + 1  # the flipper's rows are its own
    alone = run(**scenario, defenses={"b": defenses["b"]}).runs
    in_grid = grid.runs[grid.runs["training.rounds"] == 3]
    assert row(alone, defense="b").model_hash == row(in_grid, defense="b").model_hash


def test_the_statistics_are_counted_once_for_every_client(world):
    results = run(federation=SKEWED | {"per_round": 1}, defenses={"d": fcvae()})
    plain, with_statistics = row(results.runs), row(results.runs, defense="d")
    class_row = 4 * (1 + 2 * len(world.data.schema.inputs))
    held = np.count_nonzero(real_counts(world))
    assert with_statistics.bytes_up - plain.bytes_up == 3 + held * class_row
    assert with_statistics.bytes_down - plain.bytes_down == 3 * (1 + 8 * class_row)


def test_an_attacker_poisons_its_generated_rows_too():
    rounds = rows_trained_on(fcvae(), attacks={"flip": "label_flip"}, adversary={"select": [1]})
    assert [np.count_nonzero(counts(rows)) > 1 for rows in rounds[0]] == [True, False, True]


def test_repeated_rows_are_not_poisoned_twice(world):
    attack = {"attacks": {"a": {"label_flip": {"permute": True}}}, "adversary": {"select": [1]}}
    rows, true = rows_trained_on("oversample", **attack)[0][1], world.data.train[world.shards[1]]
    assert len(rows) > len(true) and set(rows.labels) == set((true.labels + 1) % 8)


class WildStatistics(Attack, name="test_wild_statistics"):
    value: str

    def forge(self, claims, schema):
        for table in claims.reports.values():
            table.fill_(float(self.value))
        return claims


@pytest.mark.parametrize("value", ["3e38", "-3e38", "nan"])
@pytest.mark.parametrize("liars", [[1], [0, 1, 2]])
@pytest.mark.parametrize("defense", [fcvae(), fcvae(space="latent"), "oversample"])
def test_no_lie_exhausts_memory_or_breaks_the_rows(world, value, liars, defense):
    attack = {"attacks": {"wild": WildStatistics(value=value)}, "adversary": {"select": liars}}
    for rows in rows_trained_on(defense, training={"rounds": 1}, **attack)[0]:
        assert len(rows) <= len(world.data.train) + 8 * 50 and np.isfinite(rows.features).all()


def test_two_balancers_are_refused():
    with pytest.raises(InputError, match="two stages exchange class_statistics"):
        plan(defenses={"both": ["fcvae", "oversample"]})
