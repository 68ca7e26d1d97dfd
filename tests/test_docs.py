"""The examples in the docs work as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import testbed
from testbed.cli import app
from testbed.data import synthetic

DOCS = Path(__file__).parents[1] / "docs"
SHORT = {"training.rounds": 1, "seeds": [0]}


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_example_scenario_runs(tmp_path, flows):
    (tmp_path / "flows").mkdir()
    flows.rename(columns={"label": "attack_cat"}).to_csv(tmp_path / "flows/a.csv", index=False)
    (tmp_path / "s.yaml").write_text(examples("scenarios.md", "yaml")[0])
    results = testbed.run(tmp_path / "s.yaml", overrides=SHORT, engine="local")
    assert results.runs.status.tolist() == ["ok"] * 27


def test_the_examples_of_the_report_and_of_saved_models_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gate.yaml").write_text(examples("report.md", "yaml")[0])
    settings = SHORT | {"seeds": [0, 1], "defenses.median": "median"}
    assert testbed.run(
        "gate.yaml", overrides=settings, engine="local", out="results/label_flip"
    ).unmet
    names = {"testbed": testbed, "flows": synthetic.generate()}
    exec(examples("report.md", "python")[0] + examples("results.md", "python")[0], names)
    assert Path("figures/heat_map.pdf").exists()


@pytest.fixture(scope="module")
def plugin_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("guide") / "mine.py"
    path.write_text("\n".join(examples("plugins.md", "python")))
    return path


def test_the_example_plugins_run(plugin_file, flows):
    flows.columns = ["duration", "packets", "bytes", "setpoint", "operator", "proto", "verdict"]
    scenario = {
        "plugins": [str(plugin_file)],
        "model": "narrow",
        "attacks": {"a": "reverse"},
        "defenses": {"d": "drop_longest"},
    }
    flows = flows.replace({"Benign": "fine"})
    results = testbed.run(scenario, data=flows, overrides=SHORT, engine="local")
    assert results.runs.status.tolist() == ["ok"] * 4 and results.runs.dataset[0] == "plant"


def test_the_example_plugins_keep_their_contracts(plugin_file):
    assert CliRunner().invoke(app, ["check", str(plugin_file)]).exit_code == 0


def test_the_example_attack_is_under_twenty_lines():
    assert len(examples("plugins.md", "python")[0].splitlines()) < 20


def test_the_catalogue_is_what_make_docs_writes():
    code = "from testbed.report.catalogue import markdown; print(markdown(), end='')"
    made = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert made == (DOCS / "catalogue.md").read_bytes()
    assert not re.search(rb"\|  \|$", made, re.MULTILINE), "a parameter has no docstring"


def test_readme_withdraws_bulwark():
    (paragraph,) = (
        p for p in (DOCS.parent / "README.md").read_text().split("\n\n") if "bulwark" in p
    )
    assert "Do not deploy" in paragraph and "best" not in paragraph
