"""The rules as their papers state them, in plain loops that share no code with the product."""

from itertools import combinations

import numpy as np
from numpy.linalg import norm


def compute_krum_order(updates, f):
    neighbor_count = max(1, len(updates) - f - 2)
    scores = [
        sum(sorted(norm(u - v) ** 2 for j, v in enumerate(updates) if j != i)[:neighbor_count])
        for i, u in enumerate(updates)
    ]
    return np.argsort(scores, kind="stable")


def average_around_median(updates, count):
    def average_column(column):
        return np.mean(sorted(column, key=lambda value: abs(value - np.median(column)))[:count])

    return np.array([average_column(column) for column in updates.T])


def compute_bulyan(updates, f):
    remaining, selected = list(updates), []
    while len(selected) < len(updates) - 2 * f:
        selected.append(remaining.pop(compute_krum_order(remaining, f)[0]))
    return average_around_median(np.array(selected), len(updates) - 4 * f)


def average_best_subset(updates, f, compute_spread):
    subsets = map(np.array, combinations(updates, len(updates) - f))
    return min(subsets, key=compute_spread).mean(axis=0)


def compute_diameter(updates):
    return max(norm(u - v) for u in updates for v in updates)


def run_weiszfeld(updates, nu, iters, init):
    center = updates.mean(axis=0) * (init == "mean")
    for _ in range(iters):
        weights = [1 / max(nu, norm(update - center)) for update in updates]
        center = np.average(updates, axis=0, weights=weights)
    return center


def clip_norms(updates, bound):
    return np.array([u if norm(u) <= bound else u * bound / norm(u) for u in updates])


def run_centered_clipping(updates, tau, iters, start):
    center = np.array(start)
    for _ in range(iters):
        center = center + clip_norms(updates - center, tau).mean(axis=0)
    return center


def mix_neighbors(updates, f):
    def mix_update(u):
        return np.mean(sorted(updates, key=lambda v: norm(u - v))[: len(updates) - f], axis=0)

    return np.array([mix_update(update) for update in updates])


def clip_adaptively(updates, f):
    clipped_count = int(2 * f * (len(updates) - f) / len(updates))
    return clip_norms(updates, sorted(map(norm, updates), reverse=True)[clipped_count])


RULES = {
    "mean": lambda u: u.mean(axis=0),
    "fedavg": lambda u, weights: np.average(u, axis=0, weights=weights),
    "median": lambda u: np.median(u, axis=0),
    "trimmed_mean": lambda u, f: np.sort(u, axis=0)[f : len(u) - f].mean(axis=0),
    "meamed": lambda u, f: average_around_median(u, len(u) - f),
    "krum": lambda u, f: u[compute_krum_order(u, f)[0]],
    "multi_krum": lambda u, f, m: u[compute_krum_order(u, f)[:m]].mean(axis=0),
    "bulyan": compute_bulyan,
    "mda": lambda u, f: average_best_subset(u, f, compute_diameter),
    "smea": lambda u, f: average_best_subset(u, f, lambda s: norm(s - s.mean(axis=0), ord=2)),
    "geometric_median": run_weiszfeld,
    "centered_clipping": run_centered_clipping,
    "norm_clip": clip_norms,
    "nnm": mix_neighbors,
    "arc": clip_adaptively,
}
