"""A run with pfl's simulated backend, as its introductory tutorial has it. It has FedAvg only."""

from functools import partial

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from task import BATCH, CLIENTS, SGD, Task, serve
from torch.nn.functional import cross_entropy


def run(task: Task) -> list[float]:
    network, scores = task.model(), []
    shards = [task.rows(client) for client in range(CLIENTS)]

    def loss(inputs, labels, eval=False):
        return cross_entropy(network(inputs), labels.long())

    def shuffled(client: int) -> Dataset:
        order = torch.randperm(len(shards[client][1]))
        return Dataset(tuple(part[order] for part in shards[client]))

    class Score(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            scores.append(task.macro_f1(network))
            return False, Metrics()

    network.loss = loss
    network.metrics = lambda *batch: {"loss": Weighted.from_unweighted(loss(*batch).item())}
    users = FederatedDataset(shuffled, get_user_sampler("minimize_reuse", range(CLIENTS)))
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=task.rounds,
            evaluation_frequency=task.rounds,  # of each client, which no other side does
            train_cohort_size=CLIENTS,
            val_cohort_size=0,
        ),
        SimulatedBackend(users, None, [WeightByDatapoints()]),
        PyTorchModel(
            network,
            local_optimizer_create=partial(torch.optim.SGD, momentum=SGD["momentum"]),
            central_optimizer=torch.optim.SGD(network.parameters(), lr=1.0),
        ),
        NNTrainHyperParams(
            local_learning_rate=SGD["lr"], local_num_epochs=1, local_batch_size=BATCH
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[Score()],
        send_metrics_to_platform=False,
    )
    return scores


if __name__ == "__main__":
    serve(run)
