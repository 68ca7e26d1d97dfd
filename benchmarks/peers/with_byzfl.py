"""A run with ByzFL's own clients, server and rules, as its guide to federated averaging has it.

Its label flipping does nothing in local training, so the attackers are handed flipped rows.
"""

import torch
from task import ATTACKERS, BATCH, CLIENTS, SGD, Task, serve, without_torchvision
from torch.utils.data import DataLoader, TensorDataset

RULES = {"fedavg": "Average", "median": "Median", "trimmed_mean": "TrMean", "krum": "Krum"}


def run(task: Task) -> list[float]:
    from byzfl import Client, Server
    from byzfl.fed_framework import models

    models.Detector = task.model
    shared = {"model_name": "Detector", "device": "cpu", "optimizer_name": "SGD"}
    shared |= {"learning_rate": SGD["lr"], "weight_decay": 0.0}
    shared |= {"milestones": [], "learning_rate_decay": 1.0}
    own = {"optimizer_params": {"momentum": SGD["momentum"]}, "loss_name": "CrossEntropyLoss"}
    own |= {"LabelFlipping": False, "nb_labels": int(task.arrays["classes"])}
    own |= {"momentum": 0.0, "store_per_client_metrics": False}
    shards = [TensorDataset(*task.rows(client)) for client in range(CLIENTS)]
    loaders = [DataLoader(shard, batch_size=BATCH, shuffle=True) for shard in shards]
    clients = [Client(shared | own | {"training_dataloader": loader}) for loader in loaders]
    rule = {"name": RULES[task.defense], "parameters": {"f": ATTACKERS}}
    test = DataLoader(TensorDataset(task.arrays["test_x"], task.arrays["test_y"]))
    server = Server(shared | {"test_loader": test, "aggregator_info": rule, "pre_agg_list": []})
    sizes, scores = torch.tensor([float(len(shard)) for shard in shards]), []
    for _ in range(task.rounds):
        trained = []
        for number, (client, loader) in enumerate(zip(clients, loaders, strict=True)):
            client.set_model_state(server.get_dict_parameters())
            client.optimizer.state.clear()  # as on every other side, momentum starts afresh
            client.compute_model_update(len(loader))
            weights = client.get_flat_parameters()
            if task.attack_by(number) == "noise":
                weights += torch.randn_like(weights)
            if task.defense == "fedavg":  # its average is unweighted
                weights *= sizes[number] / sizes.mean()
            trained.append(weights)
        server.update_model_with_weights(trained)
        scores.append(task.macro_f1(server.model))
    return scores


if __name__ == "__main__":
    without_torchvision()
    import byzfl  # noqa: F401  (so that it counts as start-up)

    serve(run)
