"""Each baseline against its definition, written out with ordinary torch."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from helpers import plan, run
from laid_open import CLASSES, SMALL, WIDTH, Federation, close, plain
from testbed_defenses.non_iid.frozen_heads import simplex, sparse_head
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, mse_loss, normalize
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from testbed import InputError, Model

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.mark.parametrize(
    "chain", [{"fedprox": {"mu": 0}}, {"fedlc": {"tau": 0}}, {"logit_adjust": {"tau": 0}}]
)
def test_at_zero_it_is_fedavg_to_the_bit(chain):
    assert run(**SMALL, defenses={"d": chain}).runs.model_hash.nunique() == 1


def test_fedprox_adds_half_the_squared_distance():
    f = Federation({"fedprox": {"mu": 2}}).advance()

    def loss(net, *batch):
        moved = parameters_to_vector(net.parameters()) - f.before
        return plain(net, *batch) + moved.square().sum()

    f.assert_trains_on(lambda client: loss)


@pytest.mark.parametrize("model", ["cnn1d", {"mlp": {"batch_norm": True}}])
def test_a_penalty_reaches_the_weights_of_a_model_that_does_not_stack(model):
    free, held = (
        Federation({"fedprox": {"mu": mu}}, model=model, training={"batch_size": 8}).advance()
        for mu in (0, 10)
    )
    trained = slice(free.world.layout.buffer_size, None)
    assert held.update(0)[trained].norm() < free.update(0)[trained].norm() / 2


@pytest.mark.parametrize(
    ("name", "offsets"),
    [
        ("fedlc", lambda counts: -2 / torch.where(counts > 0, counts, 1e-8) ** 0.25),
        ("logit_adjust", lambda counts: 2 * torch.log(counts + 1)),
    ],
)
def test_logits_are_shifted_by_local_counts_in_training_only(name, offsets):
    f = Federation({name: {"tau": 2}}).advance()
    assert not all(f.counts(0))
    f.assert_trains_on(lambda c: lambda net, x, y: cross_entropy(net(x) + offsets(f.counts(c)), y))
    assert torch.equal(f.deployed(), f.server.model)


def test_moon_contrasts_the_global_model_with_the_clients_previous_one():
    f = Federation({"moon": {"weight": 3}}).advance()
    f.assert_trains_on(lambda client: plain)
    previous = {client: f.net(f.before + f.update(client)) for client in f.received}
    f.advance()

    def contrastive(client):
        def loss(net, inputs, labels):
            others = (other[:2](inputs).detach() for other in (f.net(f.before), previous[client]))
            cosines = torch.stack([cosine_similarity(net[:2](inputs), z) for z in others], dim=1)
            return plain(net, inputs, labels) + 3 * cross_entropy(cosines / 0.5, 0 * labels)

        return loss

    f.assert_trains_on(contrastive)


def test_scaffold_corrects_plain_sgd_and_its_controls_average_to_the_servers():
    f = Federation(
        {"scaffold": {"lr": 0.03}},
        federation={"clients": 4, "per_round": 2},
        training={"rounds": 4, "optimizer": "adam", "epochs": 2},
    )
    own, server = torch.zeros(4, f.world.layout.size), torch.zeros(f.world.layout.size)

    def corrected(client):
        correction = server - own[client]
        return lambda net, *b: plain(net, *b) + parameters_to_vector(net.parameters()) @ correction

    for _ in range(3):
        f.advance().assert_trains_on(corrected, lr=0.03, momentum=0)
        close(f.server.model - f.before, sum(map(f.update, f.received)) / 2)
        for client in f.received:
            steps = 2 * -(-f.counts(client).sum() // 64)
            own[client] += -server - f.update(client) / (steps * 0.03)
            close(f.memories(client)["scaffold"]["control"], own[client])
        server = f.server._memories["scaffold"]["control"]
        close(server, own.mean(dim=0))


def test_scaffolds_controls_agree_again_after_a_lost_reply():
    f = Federation("scaffold", attacks={"gone": {"absent": {"stop": 1}}}).advance().advance()
    own = torch.stack([f.memories(client)["scaffold"]["control"] for client in range(3)])
    close(f.server._memories["scaffold"]["control"], own.mean(dim=0))


@pytest.mark.parametrize(("optimizer", "lr"), [("sgd", 0.02), ("adam", 0.05)])
def test_scaffold_keeps_the_learning_rate_of_sgd_only(optimizer, lr):
    training = Federation("scaffold", training={"optimizer": optimizer, "lr": 0.02}).world.training
    assert (training.optimizer, training.learning_rate, training.momentum) == ("sgd", lr, 0)


def test_fedbns_layers_never_travel_and_stay_with_their_client():
    f = Federation("fedbn", federation={"clients": 3, "per_round": 2}).advance()
    size, layout = plan(**SMALL).trials[0].layout.size, f.world.layout
    assert layout.size == size + 4 * WIDTH
    assert {len(payload) for payload in f.downloads.values()} == {4 * size}
    assert {len(payload) for payload in f.uploads.values()} == {4 * size + 5}
    for client in range(3):
        mean, variance, *first, scale, shift, weight, bias = layout.split(f.deployed(client))
        assert torch.equal(parameters_to_vector([*first, weight, bias]), f.server.model)
        moved = [mean.any(), (variance != 1).any(), (scale != 1).any(), shift.any()]
        assert moved == [client in f.received] * 4
    assert not torch.equal(*map(f.deployed, f.received))


def test_fedbn_refuses_a_model_with_nothing_to_keep():
    class Bare(Model, name="test_bare"):
        def build(self, inputs, classes):
            return nn.Linear(inputs, classes)

    with pytest.raises(InputError, match=r"defenses\.d: .* has none"):
        plan(model=Bare(), defenses={"d": "fedbn"})


def test_cwfedavg_sends_each_client_its_mixture_of_the_class_models():
    f = Federation("cwfedavg", federation={"clients": 3, "per_round": 2})
    sent, shares = dict.fromkeys(range(3), f.server.model), torch.full((3, CLASSES), 1 / CLASSES)

    def estimated(net):
        return net[2].weight.norm(dim=1) / net[2].weight.norm(dim=1).sum()

    for _ in range(3):
        f.advance()
        trained, claims = [], []
        for client in f.received:
            true = f.counts(client) / f.counts(client).sum()

            def loss(net, *batch, true=true):
                return plain(net, *batch) + 5 * (true - estimated(net)).norm()

            trained.append(f.trained(client, sent[client], loss))
            close(f.update(client), trained[-1] - sent[client])
            shares[client] = estimated(f.net(trained[-1])).detach()
            claims.append(f.counts(client).sum() * shares[client])
        models = normalize(torch.stack(claims).T, p=1) @ torch.stack(trained)
        sent = dict(enumerate(shares @ models))
        for client in range(3):
            close(f.deployed(client) - f.server.model, sent[client] - f.server.model)


@pytest.mark.parametrize("classes", [2, 8, 34])
def test_a_simplex_has_unit_rows_at_equal_widest_angles(classes):
    gram = simplex(classes) @ simplex(classes).T
    assert_close(gram, torch.full_like(gram, -1 / (classes - 1)).fill_diagonal_(1))


def test_fedetf_learns_its_temperature_through_a_frozen_simplex_and_predicts_without_counts():
    f, head = Federation("fedetf"), simplex(CLASSES)
    place = f.world.layout.layers[-3]

    def apart(weights):
        return torch.cat([weights[: place.start], weights[place.stop :]]), weights[place]

    assert apart(f.server.model)[1] == 1
    for _ in range(2):
        start, temperature = apart(f.advance().before)
        for client in f.received:
            beta, prior = temperature.clone().requires_grad_(), f.counts(client).log()

            def loss(net, inputs, labels, beta=beta, prior=prior):
                return cross_entropy(beta * normalize(net(inputs)) @ head.T + prior, labels)

            close(apart(f.update(client))[0], f.trained(client, start, loss, [beta]) - start)
            close(apart(f.update(client))[1], beta.detach() - temperature)
    inputs = f.rows(0)[0]
    expected = normalize(f.net(apart(f.server.model)[0])(inputs)) @ head.T
    found = f.world.network.infer(f.deployed(), inputs.numpy()).logits
    assert torch.equal(found.argmax(dim=1), expected.argmax(dim=1))


def test_fedloge_trains_its_encoder_through_the_sparse_head_alone():
    f, head = Federation({"fedloge": {"norm": 3}}).advance(), 3 * sparse_head(CLASSES, WIDTH, 0.6)
    assert (head == 0).float().mean() == pytest.approx(0.6, abs=0.02)
    assert head.norm(dim=1).tolist() == pytest.approx([3] * CLASSES)
    assert (normalize(head) @ normalize(head).T).fill_diagonal_(-1).max() < -0.1

    def loss(net, inputs, labels):
        features = net[:2](inputs)
        return cross_entropy(features @ head.T, labels) + plain(net[2], features.detach(), labels)

    f.assert_trains_on(lambda client: loss)
    held, deployed = f.net(f.server.model), f.net(f.deployed())
    assert_close(deployed[2].weight, 1.7 * normalize(held[2].weight))
    assert torch.equal(deployed[0].weight, held[0].weight)
    frozen = f.net(Federation({"fedloge": {"norm": 3, "head": "frozen"}}).advance().deployed())[2]
    assert torch.equal(frozen.weight, head) and not frozen.bias.any()


def gradient(head, features, label):
    head = head.clone().requires_grad_()
    loss = cross_entropy(
        features @ head[:, :-1].T + head[:, -1], torch.tensor([label] * len(features))
    )
    return torch.autograd.grad(loss, head, create_graph=True)[0]


def test_creff_matches_real_gradients_and_predicts_with_a_head_trained_on_the_matches():
    f = Federation("creff").advance()
    memory = f.server._memories["creff"]
    head, synthetic = memory["head"], memory["features"].clone()
    f.advance().assert_trains_on(lambda client: plain)
    real = defaultdict(list)
    for client, (_, claims) in f.received.items():
        inputs, labels = f.rows(client)
        features = f.net(f.before)[:2](inputs).detach()
        assert torch.equal(claims.reports["creff"].any(dim=1), f.counts(client) > 0)
        for label in labels.unique().tolist():
            real[label].append(gradient(head, features[labels == label], label).detach())
            close(claims.reports["creff"][label], real[label][-1].flatten())
    for label, gradients in real.items():
        aim, moving = torch.stack(gradients).mean(dim=0), synthetic[label].clone().requires_grad_()
        optimiser = torch.optim.SGD([moving], lr=0.1)
        for _ in range(100):
            made = gradient(head, moving, label)
            rows = 1 - cosine_similarity(made[:, :-1], aim[:, :-1])
            optimiser.zero_grad()
            (rows.sum() - cosine_similarity(made[:, -1], aim[:, -1], dim=0)).backward()
            optimiser.step()
        close(memory["features"][label] - synthetic[label], moving.detach() - synthetic[label])

    inputs, labels = memory["features"].flatten(0, 1), torch.arange(CLASSES).repeat_interleave(100)
    linear, rng = nn.Linear(WIDTH, CLASSES), np.random.default_rng(0)
    optimiser = torch.optim.SGD(linear.parameters(), lr=0.01)
    for batch in np.concatenate([rng.permutation(800).reshape(-1, 32) for _ in range(300)]):
        optimiser.zero_grad()
        plain(linear, inputs[batch], labels[batch]).backward()
        optimiser.step()
    deployed = f.net(f.deployed())
    assert (deployed[2](inputs).softmax(dim=1) - linear(inputs).softmax(dim=1)).abs().mean() < 0.002
    assert torch.equal(deployed[0].weight, f.net(f.server.model)[0].weight)


def test_fedproto_exchanges_only_prototypes_and_predicts_the_nearest():
    f = Federation("fedproto", federation=SMALL["federation"] | {"per_round": 2})
    own, prototypes = dict.fromkeys(range(3), f.world.initial_weights), {}

    def loss(net, inputs, labels):
        features = net[:2](inputs)
        aims = [prototypes.get(int(y), z.detach()) for y, z in zip(labels, features, strict=True)]
        return plain(net, inputs, labels) + mse_loss(features, torch.stack(aims))

    for _ in range(3):
        means = defaultdict(list)
        for client in f.advance().received:
            own[client], (inputs, labels) = f.trained(client, own[client], loss), f.rows(client)
            for label in labels.unique().tolist():
                means[label].append(f.net(own[client])[:2](inputs[labels == label]).mean(dim=0))
            assert len(f.uploads[client]) < 4 * (WIDTH * len(labels.unique()) + CLASSES) + 25
            assert len(f.downloads[client]) == 4 * CLASSES * (WIDTH + 1)
        prototypes |= {label: torch.stack(m).mean(dim=0).detach() for label, m in means.items()}
        known, inputs = torch.tensor(sorted(prototypes)), f.rows(0)[0]
        table = torch.stack([prototypes[label] for label in sorted(prototypes)])
        close(f.trial.layout.split(f.server.model)[0][known], table)
        for client in range(3):
            nearest = known[torch.cdist(f.net(own[client])[:2](inputs), table).argmin(dim=1)]
            assert (
                f.net(f.deployed(client))(inputs).argmax(dim=1) == nearest
            ).float().mean() > 0.99
