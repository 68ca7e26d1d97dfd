"""A chain as a Flower strategy and mod: message by message, and then under `flwr run`."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from flwr.app import Array, ArrayRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from helpers import QUICK, pipeline, run
from test_catalogue import built_in
from test_flower import wait_until
from torch import nn

import testbed
from testbed.engines.flower.isolation import end_session, isolated_environment
from testbed.flower import Defended, client_mod

EXAMPLES, BIN = Path(__file__).parents[1] / "examples", Path(sys.executable).parent
NODES = [2**64 - 1 - number for number in range(7)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU())
        self.head = nn.Linear(16, 3)

    def forward(self, inputs):
        return self.head(self.body(inputs))


def rows_of(seed):
    inputs = np.random.default_rng(seed).normal(size=(120, 6)).astype("f4")
    return testbed.Rows(inputs, inputs[:, :3].argmax(axis=1))


def fit(module, rows):
    optimiser = torch.optim.SGD(module.parameters(), lr=0.3)
    for _ in range(5):
        optimiser.zero_grad()
        logits = module(torch.tensor(rows.features))
        nn.functional.cross_entropy(logits, torch.tensor(rows.labels)).backward()
        optimiser.step()


class Federation:
    """A Grid whose clients answer at once. `meddle` may change a reply after the mod."""

    def __init__(self, chain, meddle=lambda client, request, reply: reply):
        self._mod, self._meddle, self.trained = client_mod(chain), meddle, []
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in NODES}

    def get_node_ids(self):
        return NODES

    def send_and_receive(self, messages, timeout):
        for request in messages:
            node = request.metadata.dst_node_id
            reply = self._mod(request, self.contexts[node], self._train)
            if reply := self._meddle(NODES.index(node), request, reply):
                yield reply

    def _train(self, request, context):
        module, rows = Net(), rows_of(NODES.index(context.node_id))
        module.load_state_dict(request.content["arrays"].to_torch_state_dict())
        fit(module, rows)
        self.trained.append(module.state_dict())
        reports = {
            "class_counts": torch.tensor(rows.labels).bincount(),
            "centroids": torch.ones(3, 16),
        }
        content = {"arrays": ArrayRecord(module.state_dict()), "reports": ArrayRecord(reports)}
        content["metrics"] = MetricRecord({"num-examples": len(rows), "loss": 0.5})
        return Message(RecordDict(content), reply_to=request)


@pytest.fixture(autouse=True)
def inside_an_app(monkeypatch, one_thread):
    for name in ("_run_id", "_node_id", "_task_id"):
        monkeypatch.setattr(TaskIdentity, name, 1)


def deployed(chain, rounds=1, **meddling):
    torch.manual_seed(0)
    module, grid = Net(), Federation(chain, **meddling)
    strategy = Defended(chain, module, f=1, root=(rows_of(9), fit), fraction_evaluate=0.0)
    result = strategy.start(grid, ArrayRecord(module.state_dict()), rounds)
    (final := deepcopy(module).eval()).load_state_dict(result.arrays.to_torch_state_dict())
    test = rows_of(99)
    hits = final(torch.tensor(test.features)).argmax(dim=1).numpy() == test.labels
    metrics = result.train_metrics_clientapp[rounds]
    return SimpleNamespace(first=module, final=final, grid=grid, metrics=metrics, score=hits.mean())


def test_the_strategy_applies_the_rule_to_each_tensor_and_leaves_counters_alone():
    found = deployed("median")
    for name, tensor in found.final.state_dict().items():
        median = torch.stack([state[name] for state in found.grid.trained]).median(dim=0).values
        torch.testing.assert_close(tensor, median * tensor.is_floating_point())
    assert found.metrics["loss"] == pytest.approx(0.5)


def is_deployable(name):
    stages = pipeline(name).chain
    return name != "earned_trust" and all(
        isinstance(stage, DEPLOYABLE_STAGES) and not isinstance(stage, TRAINING_STAGES)
        for stage in stages
    )


DEPLOYABLE_STAGES = (
    *(testbed.Filter, testbed.Aggregator, testbed.Wrapper, testbed.ServerStep, testbed.Codec),
    *(testbed.Adjuster, testbed.Reporter, testbed.Broadcaster),
)
TRAINING_STAGES = (
    *(testbed.Adapter, testbed.Exchange, testbed.Dispatcher, testbed.Personaliser, testbed.Loss),
    *(testbed.Augmenter, testbed.Calibrator, testbed.Objective, testbed.Deployer),
)
CHAINS = [
    ["top_k", "error_feedback"],
    *(
        [name]
        for name in sorted(built_in(testbed.Defense) - {"error_feedback"})
        if is_deployable(name)
    ),
]


def test_deployable_chains_include_documented_stages():
    names = {chain[-1] for chain in CHAINS}
    assert {"median", "fltrust", "quantize", "privacy_noise", "class_aware"} <= names


def test_cumulative_batch_norm_counts_batches_across_rounds():
    trained = deployed("mean", rounds=3).grid.trained
    assert [state["body.1.num_batches_tracked"].item() for state in trained[::7]] == [5, 10, 15]


@pytest.mark.parametrize("chain", CHAINS, ids=lambda chain: chain[-1])
def test_every_server_stage_and_codec_deploys(chain):
    found = deployed(chain, rounds=2)
    assert (found.metrics["set-aside"], found.metrics["missing"]) == (0, 0)
    assert not torch.equal(found.final.head.weight, found.first.head.weight)


def test_a_rule_that_reads_the_schema_is_refused():
    with pytest.raises(testbed.InputError, match="only in a run"):
        deployed("earned_trust")


def test_codecs_shrink_the_upload_and_clients_keep_their_residuals():
    plain, small = deployed("fedavg", 8), deployed(["top_k", "quantize", "error_feedback"], 8)
    assert small.score > 0.8 and small.metrics["bytes-up"] < plain.metrics["bytes-up"] / 3
    assert all(
        b"residual" in c.state["testbed"]["testbed"].data for c in small.grid.contexts.values()
    )


def test_hostile_failed_and_missing_replies_are_counted_and_do_no_harm():
    def meddle(client, request, reply):
        payload = reply.content["testbed"]["testbed"]
        if client == 0:
            reply.content["testbed"]["testbed"] = Array("uint8", (3,), payload.stype, b"bad")
        if client == 1:
            del reply.content["testbed"]
        reply.content["metrics"]["loss"] = [1.0] if client == 4 else 1.0
        return {2: None, 3: Message(Error(1, "down"), reply_to=request)}.get(client, reply)

    found = deployed(["quantize", "trimmed_mean"], rounds=6, meddle=meddle)
    assert found.metrics["loss"] == 1
    assert (found.metrics["set-aside"], found.metrics["missing"]) == (2, 2) and found.score > 0.8


def test_odd_evaluation_replies_are_left_out():
    request = Message(RecordDict(), NODES[0], "evaluate")
    odd = [{"extra": 1}, {"loss": float("nan")}, {"num-examples": [1]}, {"num-examples": -4}]
    records = [MetricRecord({"num-examples": 2, "loss": 0.5} | more) for more in [{}, {}, *odd]]
    replies = [Message(RecordDict({"metrics": record}), reply_to=request) for record in records]
    assert dict(Defended("mean", Net()).aggregate_evaluate(1, replies)) == {"loss": 0.5}


def test_what_cannot_work_is_refused():
    with pytest.raises(testbed.InputError, match="needs f"):
        Defended("krum", Net())
    with pytest.raises(testbed.InputError, match="fedprox changes"):
        client_mod("fedprox")
    with pytest.raises(testbed.InputError, match="with a bias"):
        Defended("class_aware", nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3, bias=False)))
    arrays = ArrayRecord(Net().state_dict())
    with pytest.raises(testbed.InputError, match="at least 9"):
        Defended("krum", Net(), f=3).start(Federation("krum"), arrays)
    with pytest.raises(testbed.InputError, match="this mod's chain"):
        Defended("top_k", Net()).start(Federation("quantize"), arrays)


@contextmanager
def flower_on_loopback(nodes):
    """A SuperLink, with real SuperNodes or else a simulation. Gives a way to `flwr run` on it."""
    with ExitStack() as stack:
        environment = stack.enter_context(isolated_environment())
        environment["PATH"] = f"{BIN}:{environment['PATH']}"

        def start(program, *options):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            command = [program, "--insecure", "--host", "127.0.0.1", "--port", str(port), *options]
            process = subprocess.Popen(command, env=environment, start_new_session=True)
            stack.enter_context(process)
            stack.callback(end_all, process.pid)
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            return f"127.0.0.1:{port}"

        options = ["--disable-runtime-dependency-installation", *["--simulation"] * (not nodes)]
        link = start("flower-superlink", *options)
        for node in range(nodes):
            start("flower-supernode", "--superlink", link, "--node-config", f"partition-id={node}")
        config = (
            f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{link}"\ninsecure = true'
        )
        Path(environment["FLWR_HOME"], "config.toml").write_text(config)

        def flwr_run(app, **settings):
            config = " ".join(f"{key}={json.dumps(value)}" for key, value in settings.items())
            command = ["flwr", "run", app, "here", "--stream", "--run-config", config]
            done = subprocess.run(command, env=environment, capture_output=True, timeout=400)
            return re.sub(r"\x1b\[[0-9;]*m", "", (done.stdout + done.stderr).decode())

        yield flwr_run


def end_all(leader):
    """Flower gives some of its children sessions of their own."""
    children = psutil.Process(leader).children(recursive=True)
    for pid in [leader, *(child.pid for child in children)]:
        end_session(pid)


def test_the_example_app_learns_on_a_real_superlink(tmp_path):
    app = shutil.copytree(EXAMPLES / "deployment", tmp_path / "app")
    with flower_on_loopback(nodes=2) as flwr_run:
        log = flwr_run(app, rounds=2)
    scores = list(map(float, re.findall(r"MetricRecord: \{'accuracy': ([\d.]+)", log)))
    assert len(scores) == 2 and scores[-1] > 0.6 and "'set-aside': 0" in log, log


def test_flwr_run_simulates_the_example_and_gives_a_study_the_same_results(tmp_path):
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples")
    scenario = QUICK | {"federation": {"clients": 3}, "defenses": {"d": "scaffold"}}
    (path := tmp_path / "s.yaml").write_text(json.dumps(scenario))
    with flower_on_loopback(nodes=0) as flwr_run:
        assert "'set-aside': 0" in (log := flwr_run(examples / "deployment", rounds=1)), log
        log = flwr_run(examples / "study", scenario=str(path), out=str(tmp_path / "out"))
    assert "The report is" in log, log
    stored = testbed.Results.read(tmp_path / "out").runs
    assert stored.model_hash.tolist() == run(**scenario).runs.model_hash.tolist()
