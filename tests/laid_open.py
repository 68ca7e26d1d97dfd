"""A small run that can be stepped, and retraced with ordinary torch."""

import torch
from helpers import plan
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from testbed.federation.clients import Clients
from testbed.federation.jobs import PADDING, draw_batches
from testbed.federation.messages import EXAMINER
from testbed.federation.parties import unpack_memories
from testbed.federation.rounds import Cohort
from testbed.randomness import generator

CLASSES, WIDTH = 8, 12
SMALL = {
    "data": {"max_rows": 600},
    "model": {"mlp": {"hidden": [WIDTH]}},
    "federation": {"clients": 3, "partition": {"dirichlet": {"alpha": 0.2}}},
    "adversary": {"clients": 1},
}


class Federation:
    """One run, a round at a time, with everything laid open."""

    def __init__(self, chain, **settings):
        self.trial = plan(**SMALL | settings, defenses={"d": chain}).trials[-1]
        self.world, self.round = self.trial.world, 0
        self._cohort, self._clients = Cohort([self.trial]), Clients([self.trial])
        self._running = self._cohort._running[self.trial.id]
        self.server = self._running._server

    def advance(self):
        self.round, self.before = self.round + 1, self.server.model
        requests = self._cohort.requests()
        replies = self._clients.serve(requests)
        self.downloads, self.uploads = (
            {e.client: e.payloads[self.trial.id] for e in envelopes if e.client != EXAMINER}
            for envelopes in (requests, replies)
        )
        self.received = self.server.receive(self.round, self.uploads)
        self._cohort.absorb(replies)
        assert not self._cohort.outcomes[self.trial.id].error
        return self

    def update(self, client):
        return self.received[client][0]

    def rows(self, client):
        rows = self.world.data.train[self.world.shards[client]]
        return torch.tensor(rows.features), torch.tensor(rows.labels)

    def counts(self, client):
        return self.rows(client)[1].bincount(minlength=CLASSES)

    def memories(self, client):
        return unpack_memories(self._running.memories.get(client, b""))

    def deployed(self, client=None):
        return self.server.deployed(self.round, client, self.memories(client))

    def net(self, weights):
        net = nn.Sequential(nn.Linear(self.rows(0)[0].shape[1], WIDTH), nn.ReLU())
        net.append(nn.Linear(WIDTH, CLASSES))
        vector_to_parameters(weights.clone(), net.parameters())
        return net

    def trained(self, client, start, loss, extra=(), lr=0.05, momentum=0.9):
        """The weights after this round's batches under `loss(net, inputs, labels)`."""
        net, (inputs, labels) = self.net(start), self.rows(client)
        optimiser = torch.optim.SGD([*net.parameters(), *extra], lr=lr, momentum=momentum)
        rng = generator(0, "batches", self.round, client)
        for batch in draw_batches(len(labels), self.world.training, rng):
            optimiser.zero_grad()
            chosen = batch[batch != PADDING]
            loss(net, inputs[chosen], labels[chosen]).backward()
            optimiser.step()
        return parameters_to_vector(net.parameters()).detach()

    def assert_trains_on(self, loss, **options):
        for client in self.received:
            expected = self.trained(client, self.before, loss(client), **options) - self.before
            close(self.update(client), expected)


def close(found, expected):
    assert expected.norm() > 0 and (found - expected).norm() < 1e-3 * expected.norm()


def plain(net, inputs, labels):
    return cross_entropy(net(inputs), labels)
