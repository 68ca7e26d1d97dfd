"""A run as Flower's PyTorch tutorial teaches, in a simulation of its own.

`speed.py` starts it, in an environment that keeps Ray on this machine. It gets every fair
advantage: prepared arrays that each actor loads once, an actor for each core, and no federated
evaluation.
"""

import os
import sys

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg, FedMedian, FedTrimmedAvg, Krum, Strategy
from flwr.simulation import run_simulation
from task import ATTACKERS, BATCH, SGD, Task, serve
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train(message: Message, client: int, task: Task) -> Message:
    model, rows = task.model(), TensorDataset(*task.rows(client))
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), **SGD)
    criterion = nn.CrossEntropyLoss()
    for batch, targets in DataLoader(rows, batch_size=BATCH, shuffle=True):
        optimizer.zero_grad()
        criterion(model(batch), targets).backward()
        optimizer.step()

    state = model.state_dict()
    if task.attack_by(client) == "noise":
        state = {name: weights + torch.randn_like(weights) for name, weights in state.items()}
    metrics = MetricRecord({"num-examples": len(rows)})
    return Message(RecordDict({"arrays": ArrayRecord(state), "metrics": metrics}), reply_to=message)


def make_strategy(defense: str, clients: int) -> Strategy:
    common = {"fraction_evaluate": 0.0, "min_train_nodes": clients, "min_available_nodes": clients}
    return {
        "fedavg": FedAvg(**common),
        "median": FedMedian(**common),
        "trimmed_mean": FedTrimmedAvg(**common, beta=ATTACKERS / clients),
        "krum": Krum(**common, num_malicious_nodes=ATTACKERS),
    }[defense]


def run(task: Task) -> list[float]:
    server, client, scores = ServerApp(), ClientApp(), []
    clients = int(task.arrays["clients"])

    @client.train()
    def train_client(message: Message, context: Context) -> Message:
        return train(message, int(context.node_config["partition-id"]), task)

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        model = task.model()

        def evaluate(round: int, weights: ArrayRecord) -> MetricRecord:
            model.load_state_dict(weights.to_torch_state_dict())
            scores.append(task.macro_f1(model))
            return MetricRecord({"macro-f1": scores[-1]})

        strategy, initial = make_strategy(task.defense, clients), ArrayRecord(model.state_dict())
        strategy.start(grid, initial, num_rounds=task.rounds, evaluate_fn=evaluate)

    resources = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"address": "local"},
    }
    run_simulation(server, client, num_supernodes=clients, backend_config=resources)
    return scores


if __name__ == "__main__":
    if "RAY_AUTH_TOKEN" not in os.environ:
        sys.exit("Run speed.py instead: Ray's defaults reach beyond this machine.")
    serve(run)
