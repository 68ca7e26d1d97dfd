"""Answers that should not wait for torch. What is checked is the import, and never the time."""

import os
import subprocess
import sys

import pytest

COMMAND = """
import sys
from testbed.cli import app
try:
    app()
finally:
    print("with torch" if "torch" in sys.modules else "without torch")
"""
PLUGIN = """
from testbed import Attack

class Extra(Attack, name="{}"):
    def tamper(self, payload):
        return payload
"""


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    home = tmp_path_factory.mktemp("quick")
    (info := home / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[testbed.plugins]\nattacks = extra\n")
    (home / "extra.py").write_text(PLUGIN.format("first"))

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-B", "-c", COMMAND, *arguments],
            cwd=home,
            env=os.environ | {"TESTBED_CACHE": str(home)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout

    run.home, run.first_list = home, run("list")
    return run


def test_the_second_list_is_the_first_without_torch(command):
    assert "first" in command.first_list and "with torch" in command.first_list
    assert command("list") == command.first_list.replace("with torch", "without torch")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.round=3", "Did you mean 'rounds'?"),
        ("training.device=gpu", "cpu, cuda or cuda:NUMBER"),
        ("attacks.a=[absent, sign_flop]", "attacks.a.1: unknown attack 'sign_flop'"),
        ("defenses.a={krum: {ff: 1}}", "defenses.a.krum.ff: unknown key"),
        ("data.source=missing.csv", "no file matches"),
    ],
)
def test_common_mistakes_are_found_without_torch(command, setting, message):
    output = command("run", "label_flip", "--engine", "local", "--set", setting)
    assert message in output and "without torch" in output


def test_an_edited_plugin_package_is_listed_anew(command):
    (command.home / "extra.py").write_text(PLUGIN.format("renamed"))
    assert "renamed" in command("list", "attacks")
