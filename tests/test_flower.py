"""Real Flower simulations on Ray. Each costs about fifteen seconds of start-up."""

import ipaddress
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import QUICK, plan, run

import testbed
from testbed.engines import open_engine
from testbed.engines.driver import drive, run_here
from testbed.engines.flower.isolation import end_session, isolated_environment
from testbed.journal import Journal

PLUGIN = """
from __future__ import annotations
from pathlib import Path
from testbed import Attack, HonestUpdates

class Opposite(Attack, name="test_opposite"):
    home: str

    def poison(self, rows, schema, rng):
        assert str(Path.home()) == self.home
        print("chatter")
        return rows[::2]

    def craft(self, view: HonestUpdates):
        assert str(Path.home()) == self.home
        from beside_the_plugin import SIGN
        return SIGN * view.honest.mean(dim=0)
"""

BAD_PLUGINS = """
import os, time
from testbed import Attack

class Crash(Attack, name="test_crash"):
    def poison(self, rows, schema, rng):
        os._exit(1)

class Hang(Attack, name="test_hang"):
    def poison(self, rows, schema, rng):
        time.sleep(1e6)
"""

SCRIPT = """
import testbed

class Halve(testbed.Adjuster, name="halve"):
    def adjust(self, update, client):
        return update / 2

class Broken(testbed.Attack, name="broken"):
    def poison(self, rows, schema, rng):
        return 1 / 0

scenario = {"attacks": {"b": Broken()}, "defenses": {"h": "halve"}, "seeds": [0]}
scenario |= {"federation": {"clients": 2, "dropout": 0.6}, "training": {"rounds": 6}}
runs = testbed.run(scenario, workers=1).runs
assert runs.status.tolist() == ["ok", "ok", "failed", "failed"] and runs.held[0] > 0
assert runs.model_hash[0] != runs.model_hash[1] and "return 1 / 0" in runs.error[2]
"""


def descendants():
    return psutil.Process().children(recursive=True)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def on_flower(trials, after_each_round, workers):
    with open_engine("flower", workers) as engine:
        drive(trials, engine, journal := Journal(), after_each_round, deadline=60)
    return list(map(journal.outcome, trials))


def named(name, processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (name in " ".join(process.cmdline()))
    return found


def all_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


def assert_same(flower, local):
    assert set(flower.runs.status) == {"ok"}
    pd.testing.assert_frame_equal(flower.runs, local.runs, check_exact=True)
    pd.testing.assert_frame_equal(flower.divergences, local.divergences, check_exact=True)
    pd.testing.assert_frame_equal(flower.rounds, local.rounds, check_exact=True)


@pytest.mark.parametrize("workers", [1, 2])
def test_flower_gives_the_local_engines_results(tmp_path, capfd, workers):
    plugin = tmp_path.parent / "opposite.py"
    plugin.write_text(PLUGIN)
    plugin.with_name("beside_the_plugin.py").write_text("SIGN = -1")
    scenario = QUICK | {
        "plugins": [str(plugin)],
        "federation": {"per_round": 8, "dropout": 0.1},
        "attacks": {
            "both": ["label_flip", "gaussian_noise"],
            "backdoor": [{"dba": {"start": 2}}, "pgd"],
            "rare": {"rare_class_suppression": {"target": "Botnet", "push": 0.5}},
            "mine": {"test_opposite": {"home": str(Path.home())}},
        },
        "defenses": {
            "krum": "multi_krum",
            "trim": ["norm_clip", "class_aware", "trimmed_mean"],
            "small": ["top_k", "quantize", "median"],
        },
        "seeds": [0, 1],
        "sweep": {"training.optimizer": ["sgd", "adam"]},
    }
    flower = testbed.run(scenario, workers=workers)
    assert capfd.readouterr() == ("", "")
    assert_same(flower, testbed.run(scenario, engine="local"))


def test_stages_with_memory_and_models_with_dropout_give_the_same_results_too():
    scenario = QUICK | {
        "data": {"max_rows": 500},
        "federation": {"clients": 4, "per_round": 3},
        "training": {"rounds": 4},
        "adversary": {"clients": 1},
        "attacks": {"lies": ["label_flip", "poisoned_statistics", "poisoned_centroids"]},
        "defenses": {
            "small": ["privacy_noise", "rand_k", "adaptive_top_k", "qsgd", "error_feedback"],
            "fedcep": ["fedcep", {"centroid_distillation": {"start": 2}}],
            "own": ["fedbn", "cwfedavg", "moon", "fedetf"],
            "fcvae": {"fcvae": {"epochs": 2, "regenerate": 2, "confidence": 0.01, "margin": 5}},
        },
        "references": ["centralised", "local_only"],
        "sweep": {"model": ["mlp", {"cnn_bilstm": {"batch_norm": True, "dropout": 0.2}}]},
    }
    assert_same(testbed.run(scenario, workers=2), testbed.run(scenario, engine="local"))


def test_classes_from_a_script_reach_the_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)


def test_every_socket_is_on_loopback_and_nothing_outlives_the_run():
    processes, addresses = set(), set()

    def inspect(_):
        for process in descendants():
            processes.add(process)
            with suppress(psutil.NoSuchProcess):
                for connection in process.net_connections():
                    addresses.update(filter(None, [connection.laddr, connection.raddr]))

    on_flower(plan().trials, inspect, workers=2)
    hosts = {ipaddress.ip_address(address.ip.removeprefix("::ffff:")) for address in addresses}
    assert len(addresses) > 5 and all(host.is_loopback for host in hosts), addresses
    assert all_gone(processes)


def test_a_killed_worker_or_raylet_changes_nothing():
    trials = plan(training={"rounds": 8}, defenses={"d": "scaffold"}).trials
    victims = ["", "", "raylet/raylet", "", "", "", "ClientAppActor", ""]

    def kill(_):
        if victims and (name := victims.pop()):
            victim, *_ = named(name, descendants())
            victim.kill()

    outcomes = on_flower(trials, kill, workers=1)
    assert not victims
    assert [o.model_hash for o in outcomes] == [run_here(t, 60).model_hash for t in trials]


def test_a_plugin_that_crashes_or_hangs_its_worker_fails_only_its_own_runs(tmp_path):
    (tmp_path / "bad.py").write_text(BAD_PLUGINS)
    scenario = QUICK | {"plugins": [str(tmp_path / "bad.py")], "federation": {"clients": 3}}
    scenario |= {"attacks": {"crash": "test_crash", "hang": "test_hang"}}
    runs = testbed.run(scenario, workers=1, deadline=5).runs
    assert runs.status.tolist() == ["ok", "failed", "failed"]
    assert "crashes" in runs.error[1] and "time.sleep" in runs.error[2]
    assert runs.model_hash[0] == run(federation={"clients": 3}).runs.model_hash[0]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_command_leaves_nothing_behind(tmp_path, how):
    command = [Path(sys.executable).with_name("testbed"), "run", "label_flip", "--out", tmp_path]
    cli = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: named("ClientAppActor", cli.children(recursive=True)))
    processes, private = cli.children(recursive=True), cli.children()[0].environ()["RAY_TMPDIR"]
    cli.send_signal(how)
    _, message = cli.communicate(timeout=60)
    if how == signal.SIGINT:
        assert cli.returncode == 130 and "Run the same command to go on" in message
    wait_until(lambda: all_gone(processes) and not Path(private).exists(), seconds=30)


def test_a_cluster_of_two_nodes_gets_the_rows_and_the_plugins(tmp_path, flows):
    with isolated_environment() as environment:
        flows.to_csv(tmp_path / "flows.csv", index=False)
        command = [sys.executable, "-P", Path(__file__).with_name("on_a_cluster.py"), tmp_path]
        with subprocess.Popen(command, env=environment, start_new_session=True) as script:
            try:
                assert script.wait(timeout=300) == 0
            finally:
                end_session(script.pid)


@pytest.mark.parametrize("address", ["127.0.0.1:{port}", "127.0.0.1", "ray://127.0.0.1:{port}"])
def test_a_dead_or_malformed_address_is_refused_without_ray(address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(testbed.InputError, match=r"no Ray cluster answers|HOST:PORT"):
            testbed.run(QUICK, ray_address=address.format(port=closed.getsockname()[1]))
