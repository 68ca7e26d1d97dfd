"""A run as one would write it by hand in torch, with no framework and no DataLoader."""

import torch
from task import ATTACKERS, BATCH, CLIENTS, SGD, Task, serve
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters


def aggregate(defense: str, updates: Tensor, sizes: Tensor) -> Tensor:
    if defense == "fedavg":
        return sizes / sizes.sum() @ updates
    if defense == "krum":
        nearest = torch.cdist(updates, updates).square().sort().values[:, : CLIENTS - ATTACKERS - 1]
        return updates[nearest.sum(dim=1).argmin()]
    trim = ATTACKERS if defense == "trimmed_mean" else (CLIENTS - 1) // 2
    return updates.sort(dim=0).values[trim:-trim].mean(dim=0)


def run(task: Task) -> list[float]:
    model, scores = task.model(), []
    shards = [task.rows(client) for client in range(CLIENTS)]
    sizes = torch.tensor([float(len(labels)) for _, labels in shards])
    weights = parameters_to_vector(model.parameters()).detach()
    for _ in range(task.rounds):
        updates = []
        for client, (features, labels) in enumerate(shards):
            vector_to_parameters(weights.clone(), model.parameters())
            optimizer = torch.optim.SGD(model.parameters(), **SGD)
            for batch in torch.randperm(len(labels)).split(BATCH):
                optimizer.zero_grad()
                cross_entropy(model(features[batch]), labels[batch]).backward()
                optimizer.step()
            update = parameters_to_vector(model.parameters()).detach() - weights
            if task.attack_by(client) == "noise":
                update += torch.randn_like(update)
            updates.append(update)
        weights = weights + aggregate(task.defense, torch.stack(updates), sizes)
        vector_to_parameters(weights.clone(), model.parameters())
        scores.append(task.macro_f1(model))
    return scores


if __name__ == "__main__":
    serve(run)
