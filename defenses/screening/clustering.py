"""scikit-learn is slow to import, so it is imported only when one of these runs."""

import warnings
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from testbed import Aggregator, Updates

from ..geometry import clipped, cosines, norms
from ..privacy import with_noise
from .trust import WholeModel

_NORMS = (0.1, 3.0)  # SignGuard's bounds, in median norms
_PROBES = 3
_SUSPICIOUS_SHARE = 1 / 3


class SignGuard(Aggregator, name="signguard"):
    """Keep updates of a usual length whose shares of positive and negative values are typical.

    Typical is the largest MeanShift cluster, and an outlier joins none. Those kept are clipped to
    the median norm. If none is kept, the model stays put.
    """

    citation = "Xu, Huang, Song and Lan, ICDCS 2022"
    invariants = ("scale",)

    sample: float = Field(default=0.1, gt=0, le=1)
    """The share of the coordinates whose signs are counted."""

    def fewest_clients(self, f: int) -> int:
        return 4  # with fewer, the bandwidth is each point's distance from itself

    def aggregate(self, updates: Updates) -> Tensor:
        lengths, size = norms(updates.matrix), updates.matrix.shape[1]
        median = lengths.quantile(0.5)
        usual = (lengths > _NORMS[0] * median) & (lengths < _NORMS[1] * median)
        sample = updates.rng.choice(size, max(1, int(self.sample * size)), replace=False)
        signs = updates.matrix.numpy()[:, sample]
        shares = np.stack([(signs > 0).mean(1), (signs == 0).mean(1), (signs < 0).mean(1)], axis=1)
        typical = _largest(_mean_shift(shares / np.maximum(shares.max(axis=0), 1e-12)))
        return _clipped_mean(updates, usual & typical)


class Flame(Aggregator, name="flame"):
    """Keep the majority cluster by cosine distance, clip it to the median norm, and add noise."""

    citation = "Nguyen et al., USENIX Security 2022"

    noise: NonNegativeFloat = 0.001
    """The deviation of each coordinate, in median norms. This is the paper's value for images and
    text. Others quote 0.01 for intrusion detection, which we could not confirm, and at which the
    noise is longer than the update in any model of over 10,000 parameters."""
    compare: Literal["models", "updates"] = "models"
    """The paper clusters the clients' models. Many implementations cluster their updates."""

    def fewest_clients(self, f: int) -> int:
        return 3

    def aggregate(self, updates: Updates) -> Tensor:
        points = updates.matrix.double() + updates.model * (self.compare == "models")
        labels = _hdbscan(_cosine_distances(points), smallest=len(updates) // 2 + 1)
        std = self.noise * norms(updates.matrix).quantile(0.5).item()
        return with_noise(_clipped_mean(updates, _largest(labels)), std, updates.rng)


class DeepSight(WholeModel, name="deepsight"):
    """Cluster clients by their classifiers and outputs, and drop clusters that train few classes.

    A backdoor's trainer concentrates its update on few classifier rows, but so does an honest
    client with few classes. Those kept are clipped to the median norm.
    """

    citation = "Rieger, Nguyen, Miettinen and Sadeghi, NDSS 2022"

    probes: PositiveInt = 1000
    """Random inputs in each of three samples. The paper's 20,000 cost more than the training."""

    def fewest_clients(self, f: int) -> int:
        return 3

    def aggregate(self, updates: Updates) -> Tensor:
        rows = updates.matrix[:, updates.layout.class_rows].double()
        energies = rows.abs().sum(dim=2) ** 2
        energies = (energies / energies.sum(dim=1, keepdim=True)).nan_to_num()
        threshold = max(0.01, 1 / energies.shape[1]) * energies.amax(dim=1, keepdim=True)
        exceeding = (energies > threshold).sum(dim=1).double()
        suspicious = exceeding <= exceeding.quantile(0.5) / 2

        by_outputs = [_apart(_euclidean(self._output_ratios(updates))) for _ in range(_PROBES)]
        by_rows = _apart(_euclidean(energies)) + _apart(_cosine_distances(rows[:, :, -1]))
        together = 1 - _apart((by_rows + torch.stack(by_outputs).mean(dim=0)) / 3)
        return _clipped_mean(
            updates, together @ suspicious.double() < _SUSPICIOUS_SHARE * together.sum(dim=1)
        )

    def _output_ratios(self, updates: Updates) -> Tensor:
        """Each client's class probabilities over the global model's, averaged over random rows."""
        server, model = updates.server, updates.model
        inputs = updates.rng.standard_normal(
            (self.probes, server.rows.features.shape[1]), "float32"
        )
        logs = [
            server.infer(weights, inputs).logits.double().log_softmax(dim=1)
            for weights in (model, *(model + updates.matrix))
        ]
        ratios = (torch.stack(logs[1:]) - logs[0]).exp().mean(dim=1)
        return ratios.nan_to_num(nan=1e30).clamp(max=1e30)


def _clipped_mean(updates: Updates, kept: Tensor) -> Tensor:
    bound = norms(updates.matrix).quantile(0.5)
    return updates.replace(matrix=clipped(updates.matrix, bound)).weighted_mean(kept)


def _cosine_distances(points: Tensor) -> Tensor:
    distances = 1 - cosines(points)
    return distances.maximum(distances.T).fill_diagonal_(0)


def _euclidean(points: Tensor) -> Tensor:
    return (points[:, None] - points).square().sum(dim=2).sqrt()


def _hdbscan(distances: Tensor, smallest: int) -> Tensor:
    """Cluster labels. Each point outside every cluster gets one of its own."""
    from sklearn.cluster import HDBSCAN

    options: dict[str, Any] = {"metric": "precomputed", "allow_single_cluster": True, "copy": True}
    labels = HDBSCAN(smallest, min_samples=2, **options).fit_predict(distances.numpy())
    return torch.tensor(np.where(labels < 0, len(labels) + np.arange(len(labels)), labels))


def _apart(distances: Tensor) -> Tensor:
    """(n, n): 1 where two points are in different clusters, and otherwise 0."""
    labels = _hdbscan(distances, smallest=2)
    return (labels[:, None] != labels).double()


def _mean_shift(points: np.ndarray) -> Tensor:
    """Cluster labels. A point beyond the bandwidth of every center gets -1."""
    from sklearn.cluster import MeanShift, estimate_bandwidth

    if bandwidth := estimate_bandwidth(points, quantile=0.5):
        clustering = MeanShift(bandwidth=bandwidth, bin_seeding=True, cluster_all=False)
        try:
            with warnings.catch_warnings(action="ignore"):  # it warns if no two points share a bin
                return torch.tensor(clustering.fit_predict(points))
        except ValueError:  # no bin's center is within the bandwidth of a point
            return torch.tensor(clustering.set_params(bin_seeding=False).fit_predict(points))
    return torch.tensor(np.unique(points, axis=0, return_inverse=True)[1].ravel())


def _largest(labels: Tensor) -> Tensor:
    return labels == labels[labels >= 0].bincount(minlength=1).argmax()
