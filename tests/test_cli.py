import json
import platform
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

import testbed
from testbed.cli import app
from testbed.scenario.source import bundled_scenarios, parse_yaml

ROOT = Path(__file__).parents[1]
SHORT = ["--engine", "local", "--set", "training.rounds=2", "--set", "seeds=[0, 1]"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_run_shows_the_plan_the_table_and_the_folder():
    result = cli(
        "run", "label_flip", *SHORT, "--set", "defenses.big=krum", "--set", "adversary.clients=4"
    )
    assert result.exit_code == 0
    for words in ("SYNTHETIC", "28: 2 attacks x 7 defenses x 2 seeds", "Degradation", "±", "kB"):
        assert words in result.stdout
    assert "big: krum with f=4 needs at least 11" in result.stdout
    assert result.stdout.endswith("The report is results/label_flip/report.html.\n")
    assert "\x1b" not in result.stdout and "…" not in result.stdout
    assert len(pd.read_csv("results/label_flip/results.csv")) == 28


def test_data_and_out(flows):
    flows.to_csv("flows.csv", index=False)
    result = cli("run", "backdoor", *SHORT, "--data", "flows.csv", "--out", "here")
    assert result.exit_code == 0 and "SYNTHETIC" not in result.stdout
    assert set(pd.read_csv("here/results.csv").dataset) == {"flows.csv"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "label_flp"], "Did you mean 'label_flip'?"),
        (["run", "label_flip", "--set", "rounds"], "KEY=VALUE"),
        (["run", "label_flip", "--set", "seeds=[1"], "not valid YAML"),
        (["run", "label_flip", "--set", "training.rounds=0"], "training.rounds: should be greater"),
        (["run", "label_flip", "--engine", "locl"], "Did you mean 'local'?"),
        (["run", "label_flip", "--workers", "0"], "at least 1"),
        (["run", "label_flip", *SHORT, "--out", "/dev/null/x"], "cannot write results"),
        (["data", "absent.csv"], "no file matches absent.csv"),
        (["data", "synthetic", "--set", "lable=x"], "Did you mean 'label'?"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, message):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and result.stderr.count("\n") == 1
    assert not Path("results").exists()


def test_a_failed_run_gives_status_1_and_the_plugins_own_line():
    Path("mine.py").write_text(
        "from testbed import Attack\n"
        "class Broken(Attack, name='test_broken'):\n"
        "    def craft(self, view): return 1 / 0\n"
    )
    Path("s.yaml").write_text("plugins: [mine.py]\nattacks: {broken: test_broken}")
    result = cli("run", "s.yaml", *SHORT)
    assert result.exit_code == 1 and 'mine.py", line 3' in result.stdout
    assert pd.read_csv("results/s/results.csv").status.tolist() == ["ok", "ok", "failed", "failed"]


def test_data_reports_what_was_dropped_and_repaired(flows):
    flows.loc[0, "rate"] = float("inf")
    pd.concat([flows, flows.tail(3)]).assign(src_ip="10.0.0.1").to_csv("f.csv", index=False)
    about = json.loads(cli("data", "f.csv", "--json").stdout)
    assert (about["dataset"], about["rows_read"], about["rows"]) == ("f.csv", 603, 600)
    assert (about["label"], about["benign"]) == ("label", "Benign")
    assert about["classes"] == flows.label.value_counts().to_dict()
    assert set(about["features"]) == set(flows) - {"label"}
    assert about["dropped"] == {"src_ip": "an address"}
    shown = cli("data", "f.csv", "--set", "data.classes=binary").stdout
    assert all(words in shown for words in ("3: duplicate", "rate: 1 infinite", "src_ip", "Attack"))


@pytest.mark.parametrize("arguments", [["--help"], ["data", "synthetic"]])
def test_commands_that_train_nothing_do_not_wait_for_torch(arguments):
    call = f"testbed.cli.app({arguments}, standalone_mode=False)"
    code = f"import sys, testbed.cli; {call}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_the_wheel_lists_every_package():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([name, *init.parent.relative_to(ROOT / folder).parts])
        for name, folder in build["package-dir"].items()
        for init in (ROOT / folder).rglob("__init__.py")
    }
    assert set(build["packages"]) == found


def test_version_option_prints_package_version():
    expected = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert cli("--version").stdout == f"testbed {expected}\n"


def test_windows_is_rejected(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    result = cli("run", "label_flip")
    assert result.exit_code == 2 and "Windows is not supported" in result.stderr
    with pytest.raises(testbed.InputError, match="WSL 2"):
        testbed.run({}, engine="local")


def test_schema_accepts_bundled_scenarios_and_rejects_typos():
    schema = json.loads(cli("schema").stdout)
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    paths = [*bundled_scenarios().values(), *ROOT.glob("benchmarks/*.yaml")]
    assert len(paths) > 10
    for path in paths:
        validator.validate(parse_yaml(path.read_text()))
    validator.validate({"data": "flows.csv", "require": {"measure": "score", "at_least": 0.5}})
    for invalid in [
        {"sedes": [0]},
        {"training": {"rounds": 0}},
        {"data": {"lable": "x"}},
        {"attacks": {"a": "label_flp"}},
        {"defenses": {"d": ["median", {"top_k": {"rato": 0.1}}]}},
        {"federation": {"partition": {"dirichlet": {"alpha": -1}}}},
    ]:
        assert not validator.is_valid(invalid), invalid


@pytest.mark.parametrize("content", ["", "# a comment only\n"])
def test_empty_scenario_file_is_rejected(content):
    Path("empty.yaml").write_text(content)
    result = cli("run", "empty.yaml", *SHORT)
    assert result.exit_code == 2 and "the scenario file is empty" in result.stderr
