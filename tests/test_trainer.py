"""These import the trainer alone, so they also run on a GPU image with Python 3.12 and no Ray."""

import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from testbed import Batch, Rows, Training
from testbed.federation.jobs import PADDING, Job, draw_batches
from testbed.federation.optimiser import Optimiser
from testbed.federation.trainer import single_threaded, train
from testbed.models.mlp import MLP

ROOT = Path(__file__).parents[1]
INPUT_COUNT, CLASS_COUNT = 25, 8
SETTINGS = [
    {},
    {"training": {"optimizer": "adam", "epochs": 2}},
    {"training": {"batch_size": 7, "momentum": 0.0}, "model": {"hidden": [33]}},
    {"training": {"batch_size": 50, "optimizer": "adam"}, "model": {"hidden": [9, 7, 5]}},
]


def build_setup(training=None, model=None):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((1200, INPUT_COUNT), np.float32)
    network = MLP.of(model or {}).network(INPUT_COUNT, CLASS_COUNT)
    return SimpleNamespace(
        rows=Rows(features, features[:, :CLASS_COUNT].argmax(axis=1)),
        network=network,
        training=Training.of(training or {}),
    )


def train_jobs(world, jobs):
    return train(world.network, world.training, jobs)


def pull(batch):
    return 0.1 * (batch.features - batch.labels[:, None]).square().mean() + batch.logits.mean()


def jobs_of(world, sizes):
    rng = np.random.default_rng(0)
    return [
        Job(
            world.network.initial_weights(rng),
            world.rows[rng.permutation(len(world.rows))[:size]],
            draw_batches(size, world.training, rng),
            [pull] * (number % 3 == 0),
        )
        for number, size in enumerate(sizes)
    ]


def ordinary_loop(world, job, lr=0.05):
    layers = []
    for out, into in world.network.layout.shapes[::2]:
        layers += [nn.Linear(into, out), nn.ReLU()]
    model = nn.Sequential(*layers[:-1])
    vector_to_parameters(job.weights.clone(), model.parameters())
    if world.training.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=world.training.momentum)
    for batch in job.batches:
        rows = job.rows[batch[batch != PADDING]]
        optimizer.zero_grad()
        features, labels = (
            model[:-1](torch.from_numpy(rows.features)),
            torch.from_numpy(rows.labels),
        )
        step = Batch(features, model[-1](features), labels, None, lambda: list(model.parameters()))
        penalties = sum(penalty(step) for penalty in job.penalties)
        (nn.functional.cross_entropy(step.logits, labels) + penalties).backward()
        optimizer.step()
    return parameters_to_vector(model.parameters()).detach() - job.weights


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_stack_agrees_with_an_ordinary_torch_loop(settings):
    world = build_setup(**settings)
    jobs = jobs_of(world, [300, 1, 64, 129, 300, 20])
    for job, update in zip(jobs, train_jobs(world, jobs), strict=True):
        expected = ordinary_loop(world, job)
        assert expected.norm() > 1e-3
        assert (update - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("settings", SETTINGS)
@single_threaded()
def test_a_job_gives_the_same_bits_alone_and_in_any_stack(settings):
    world = build_setup(**settings)
    jobs = jobs_of(world, [200] * 15 + [3, 64, 65, 130, 250, 90])
    alone = [train_jobs(world, [job])[0] for job in jobs]
    for depth in (2, 5, len(jobs)):
        assert all(map(torch.equal, train_jobs(world, jobs[-depth:]), alone[-depth:]))


def test_a_diverging_job_leaves_its_neighbours_alone():
    world = build_setup()
    jobs = jobs_of(world, [100] * 3)
    expected = train_jobs(world, jobs)
    jobs[1].weights.fill_(torch.nan)
    first, broken, last = train_jobs(world, jobs)
    assert broken.isnan().all()
    assert torch.equal(first, expected[0]) and torch.equal(last, expected[2])


def test_each_epoch_sees_each_row_once_in_a_new_order():
    training = Training(epochs=2)
    first, second = draw_batches(150, training, np.random.default_rng(0)).reshape(2, -1)
    assert sorted(first[:150]) == sorted(second[:150]) == list(range(150))
    assert (first[150:] == PADDING).all() and (first != second).any()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("settings", SETTINGS)
def test_a_gpu_agrees_with_an_ordinary_torch_loop(settings):
    training = settings.get("training", {}) | {"device": "cuda"}
    test_the_stack_agrees_with_an_ordinary_torch_loop(settings | {"training": training})


@pytest.mark.parametrize("reads", ["output", "layers", "both", "gradients"])
def test_a_modules_penalty_is_counted_once_whatever_it_reads(reads):
    def penalty(batch):
        output = batch.features.square().mean() + batch.logits.square().mean()
        if reads == "gradients":
            return sum(
                g.square().sum()
                for g in torch.autograd.grad(output, batch.layers, create_graph=True)
            )
        return (
            output
            if reads == "output"
            else (reads == "both") * output + batch.weights.square().sum()
        )

    world = build_setup(model={"dropout": 1e-12}, training={"lr": 0.01})
    job = replace(*jobs_of(world, [200]), penalties=[penalty])
    expected = ordinary_loop(world, job, lr=0.01)
    assert (train_jobs(world, [job])[0] - expected).norm() < 1e-3 * expected.norm()


def test_fused_adam_matches_public_optimizer():
    generator = torch.Generator().manual_seed(0)
    actual = [torch.randn(3, 5, generator=generator), torch.randn(7, generator=generator)]
    expected = [tensor.clone().requires_grad_() for tensor in actual]
    fused, public = Optimiser(Training(optimizer="adam"), actual), torch.optim.Adam(expected)
    for _ in range(20):
        for gradient, parameter in zip(fused.sums, expected, strict=True):
            parameter.grad = gradient.normal_(generator=generator).clone()
        fused.step()
        public.step()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-6)


def test_trainer_imports_only_modules_linted_for_python_3_12():
    ruff = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    covered = {path for pattern in ruff["per-file-target-version"] for path in ROOT.glob(pattern)}
    code = (
        "import sys, testbed.federation.trainer\n"
        "for name, module in sys.modules.items():\n"
        "    name.startswith('testbed') and print(module.__file__)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    imported = {Path(line).resolve() for line in output.splitlines()}
    assert ROOT / "testbed/federation/trainer.py" in imported
    assert not imported - covered
