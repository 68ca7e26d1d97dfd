import numpy as np
import pytest
import torch
from helpers import plan, row, run
from torch import nn

from testbed import InputError, Model
from testbed.federation.jobs import PADDING, Job, draw_batches
from testbed.federation.trainer import train


class Odd(nn.Module):
    """The classifier comes first, and there are frozen, unused, scalar and shared parameters."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.head = nn.Linear(12, classes)
        self.body = nn.Sequential(nn.Linear(inputs, 12), nn.BatchNorm1d(12), nn.Dropout(0.3))
        self.again = self.body[0]
        self.frozen = nn.Linear(12, 12).requires_grad_(False)
        self.unused = nn.Linear(2, classes)
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("order", torch.randperm(12))

    def forward(self, rows):
        return self.head(self.gain * self.frozen(self.body(rows)).relu()[:, self.order])


class OddModel(Model, name="test_odd"):
    def build(self, inputs, classes):
        return Odd(inputs, classes)


class Written(Model, name="test_written"):
    code: str

    def build(self, inputs, classes):
        return eval(self.code, {"nn": nn, "inputs": inputs, "classes": classes})


def test_batch_norm_trains_as_in_an_ordinary_loop_and_its_counter_stays_out():
    scenario = plan(model={"mlp": {"hidden": [9], "batch_norm": True}})
    world, rng = scenario.trials[0].world, np.random.default_rng(0)
    rows, weights = world.data.train[:150], world.network.initial_weights(rng)
    batches = draw_batches(150, world.training, rng)
    (update,) = train(world.network, world.training, [Job(weights, rows, batches)])

    model = scenario.scenario.model.build(rows.features.shape[1], 8)
    tensors = [model[1].running_mean, model[1].running_var, *model.parameters()]
    assert world.layout.buffers == 2 and world.layout.shapes == tuple(t.shape for t in tensors)
    for tensor, values in zip(tensors, world.layout.split(weights), strict=True):
        tensor.data.copy_(values)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for batch in batches:
        part = rows[batch[batch != PADDING]]
        optimizer.zero_grad()
        logits = model(torch.from_numpy(part.features))
        nn.functional.cross_entropy(logits, torch.from_numpy(part.labels)).backward()
        optimizer.step()
    expected = nn.utils.parameters_to_vector(tensors).detach()
    assert update[:18].all() and torch.allclose(weights + update, expected, atol=1e-5)
    logits = world.network.infer(expected, rows.features).logits
    assert torch.allclose(logits, model.eval()(torch.from_numpy(rows.features)), atol=1e-5)


def test_a_users_module_is_laid_out_with_its_classifier_last():
    layout = plan(model="test_odd").trials[0].world.layout
    assert layout.shapes[-2:] == ((8, 12), (8,)) and layout.buffers == 4
    assert len(layout.shapes) == 4 + 9


def test_dropout_does_not_depend_on_other_runs_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    defenses = {"cep": "fedcep", "small": ["top_k", "quantize", "error_feedback"]}
    grid = run(model="test_odd", attacks={"flip": "label_flip"}, defenses=defenses).runs
    assert torch.equal(state, torch.get_rng_state()) and set(grid.status) == {"ok"}
    torch.manual_seed(1)
    alone = run(model="test_odd", defenses={"cep": "fedcep"}).runs
    assert row(alone, defense="cep").model_hash == row(grid, defense="cep").model_hash


class Rebinding(nn.Linear):
    def __init__(self, inputs, width):
        super().__init__(inputs, width)
        self.register_buffer("seen", torch.zeros(()))
        self.register_buffer("mask", torch.tensor(-torch.inf))

    def forward(self, rows):
        self.weight.data = self.weight.data.renorm(2, 0, 1e6)
        self.seen = self.seen + len(rows)
        return super().forward(rows).maximum(self.mask)


def test_tensors_that_a_module_rebinds_still_train_and_infinite_constants_stay_out():
    class Net(Model, name="test_rebinding"):
        def build(self, inputs, classes):
            return nn.Sequential(Rebinding(inputs, 9), nn.Linear(9, classes))

    world, rng = plan(model=Net()).trials[0].world, np.random.default_rng(0)
    batches = draw_batches(100, world.training, rng)
    job = Job(world.network.initial_weights(rng), world.data.train[:100], batches)
    seen, weight, *_ = world.layout.split(train(world.network, world.training, [job])[0])
    assert world.layout.buffers == 1 and seen == 100 and weight.norm() > 1e-3


def test_models_are_told_apart_by_their_registered_names():
    for width in (3, 5):

        class Net(Model, name=f"test_{width}_wide"):
            def build(self, inputs, classes, width=width):
                return nn.Sequential(nn.Linear(inputs, width), nn.Linear(width, classes))

    trials = plan(sweep={"model": ["test_3_wide", "test_5_wide"]}).trials
    assert [trial.world.layout.classifier for trial in trials] == [(8, 3), (8, 5)]


def test_batch_norm_takes_a_batch_of_one_row():
    runs = run(
        model="test_odd", data={"max_rows": 100}, training={"rounds": 1, "batch_size": 1}
    ).runs
    assert row(runs).status == "ok"


@pytest.mark.parametrize(
    "model",
    [
        "cnn1d",
        {"cnn1d": {"batch_norm": True, "dropout": 0.1}},
        "cnn_bilstm",
        Written(code="nn.Sequential(nn.LazyLinear(9), nn.ReLU(), nn.Linear(9, classes))"),
        Written(code="nn.Linear(inputs, classes)"),
    ],
)
def test_models_learn(model):
    results = run(
        model=model,
        data={"max_rows": 1000},
        federation={"clients": 1},
        adversary={"clients": 0},
        training={"rounds": 4, "optimizer": "adam", "lr": 0.005},
        defenses={"aware": "class_aware"},
    )
    assert set(results.runs.status) == {"ok"} and row(results.runs).binary_f1 > 0.6


@pytest.mark.parametrize("inputs", [1, 30, 200])
def test_the_convolutional_models_take_any_number_of_inputs(inputs):
    for name in ("cnn1d", "cnn_bilstm"):
        network = Model.from_spec(name).network(inputs, 10)
        weights = network.initial_weights(np.random.default_rng(0))
        assert network.infer(weights, np.ones((3, inputs), np.float32)).logits.shape == (3, 10)
    assert network.layout.size == pytest.approx(500_000, rel=0.01)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("nn.Sequential(nn.Linear(inputs, classes), nn.Softmax(1))", "no softmax"),
        ("nn.Sequential(nn.Linear(inputs, classes), nn.ReLU(inplace=True))", "no softmax"),
        ("nn.Linear(inputs, classes, bias=False)", "with a bias"),
        ("nn.Linear(inputs, 3)", r"to \(rows, 8\)"),
        ("nn.Linear(1, classes)", "(?s:cannot be set up.*RuntimeError)"),
        ("None", "must return an nn.Module"),
    ],
)
def test_a_module_that_does_not_fit_is_refused_before_training(code, message):
    with pytest.raises(InputError, match=f"model: .*{message}"):
        plan(model=Written(code=code))
