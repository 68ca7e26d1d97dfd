import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import QUICK, loaded, plan, row
from playwright.sync_api import sync_playwright
from sklearn.metrics import accuracy_score
from typer.testing import CliRunner

import testbed
from testbed.cli import app
from testbed.data import synthetic
from testbed.federation.augmentation import describe
from testbed.report.console import make_console
from testbed.report.terminal import show_results

SCRIPT, LONG = "</script><script>alert(1)</script>", "a very long label indeed " * 3 + "!"
LABELS = [SCRIPT, "[red]", "=1+1", "a_b%", "NA", "007", "'q|\\&"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A study with every kind of row, and awkward names everywhere."""
    flows, out = synthetic.generate().head(900), tmp_path_factory.mktemp("study")
    flows["Label"] = flows.Label.replace({"DoS": "<img src=x>", "DDoS": "=2+2", "Botnet": "null"})
    rules = ["multi_krum", "pooled_gaussian", "median", "quantize", "fedproto", "bulyan", "mean"]
    scenario = QUICK | {
        "model": {"mlp": {"hidden": [16]}},
        "federation": {"clients": 6},
        "adversary": {"clients": 1},
        "training": {"rounds": 6, "batch_size": 16},
        "attacks": {"<b>x": "label_flip", "door": {"backdoor": {"start": 2, "stop": 4}}},
        "defenses": dict(zip(LABELS, rules, strict=True)) | {LONG: "norm_clip"},
        "references": ["local_only"],
        "seeds": [4, 2],
        "sweep": {"attacks.<b>x.label_flip.share": [0.01, 1]},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TESTBED_CACHE", str(tmp_path_factory.mktemp("cache")))
        return out, testbed.run(scenario, data=flows, engine="local", out=out)


def test_stored_results_come_back_whole_and_give_the_same_report(folder):
    out, results = folder
    again = testbed.Results.read(out)
    for name in (field.name for field in fields(again) if field.name != "manifest"):
        assert len(getattr(again, name))
        pd.testing.assert_frame_equal(
            getattr(again, name), getattr(results, name), check_dtype=False
        )
    assert again.to_html() == (out / "report.html").read_text()


def test_confusions_and_the_partition_add_up(folder):
    _, results = folder
    keys = ["attack", "defense", "seed", *results.swept, "class"]
    hits = results.confusions.query("`class` == predicted").set_index(keys).rows
    classes = results.classes.set_index(keys).loc[hits.index]
    assert hits.to_numpy() == pytest.approx((classes.recall * classes.support).to_numpy())
    held = results.settings[0][1].partition.query("seed == 2").groupby("class").rows.sum()
    assert held.to_dict() == results.manifest["data"][0]["train_rows"]


def test_added_rows_are_compared_with_the_global_ones():
    data = plan().datasets[0]
    benign = data.train.labels == data.schema.benign
    described = safetensors.numpy.load(describe(data, data.train[benign], data.train[~benign]))
    (labels_before, labels_after), (inputs_before, inputs_after) = described["divergences"]
    assert labels_before > 1 and inputs_before > 0.05
    assert (labels_after, inputs_after) == pytest.approx((0, 0), abs=1e-9)
    labels, x, y = described["points"].T
    assert set(labels) == set(data.train.labels[~benign]) and x.var() > 0 < y.var()


def test_names_stay_text_in_the_terminal_which_fits_80_columns(folder, monkeypatch, capsys):
    """On the product's own console, where markup would swallow `[red]` and crop a wide table."""
    monkeypatch.setenv("COLUMNS", "80")
    show_results(make_console(), folder[1])
    shown = capsys.readouterr().out
    means = folder[1].summary.query("status == 'ok'").macro_f1
    assert len(means) > 20 and all(f"{mean:.3f}" in shown for mean in means)
    assert "\x1b" not in shown and "…" not in shown
    assert all(label in shown for label in [*LABELS[1:], "<b>x"])


def test_names_stay_text_in_csv_markdown_latex_and_a_notebook(folder):
    out, results = folder
    paths = list(out.glob("*.csv"))
    assert len(paths) == 8
    for path in paths:
        assert not re.search(r"(^|,)\"?=", path.read_text(), re.MULTILINE)
    markdown, latex = ((out / name).read_text() for name in ("tables.md", "tables.tex"))
    assert all(words in markdown for words in (r"\[red\]", r"a\_b%", r"\<script\>", r"'q\|\\\&"))
    for words in (r"{[}red{]} &", r"a\_b\% &", r"\textless{}script", r"\textbackslash{}\&"):
        assert words in latex
    notebook = results._repr_html_()
    assert "&lt;script&gt;" in notebook and "<script" not in notebook and "<table" in notebook


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(folder, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(rf"{start}\input{{{folder[0]}/tables}}\end{{document}}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True)


def test_report_redraws_and_writes_figures_without_torch(folder, tmp_path):
    out = shutil.copytree(folder[0], tmp_path / "copy")
    (out / "report.html").unlink()
    arguments = ["report", str(out), "--figures", "svg", "--defense", "[red]", "--attack", "door"]
    call = f"testbed.cli.app({arguments}, standalone_mode=False)"
    code = f"import sys, testbed.cli; {call}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert (out / "report.html").read_bytes() == (folder[0] / "report.html").read_bytes()
    texts = {p.stem: set(ElementTree.parse(p).getroot().itertext()) for p in out.glob("*/*.svg")}
    names = "heat_map pareto curves success recall confusion partition projection divergence sweep1"
    assert set(texts) == set(names.split())
    assert {"[red]", "<b>x"} <= texts["heat_map"] and "<img src=x>" in texts["recall"]
    assert any(line.endswith(" data, attack door, defense [red]") for line in texts["curves"])
    folder[1].save_figures(tmp_path, "pdf", defense="[red]")
    saved = folder[1].save_figures(tmp_path, "pdf", defense=SCRIPT)
    assert set(saved) == set(tmp_path.glob("*.pdf"))
    assert tmp_path / "kept.pdf" in saved and all(p.read_bytes()[:4] == b"%PDF" for p in saved)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("manifest.json", lambda text: "", "holds no results"),
        ("manifest.json", lambda text: text.replace('version": 2', 'version": 9'), "version 9"),
        ("rounds.csv", lambda text: text[:5000], "rounds.csv is missing or was changed"),
        ("summary.csv", lambda text: text.replace(",0.", ",1.", 1), "summary.csv is missing or"),
        ("manifest.json", lambda text: text.replace('"lr": 0.05', '"lr": 0.06'), "its checksum"),
        ("summary.csv", lambda text: text.replace(",", ";"), "summary.csv is missing or was"),
    ],
)
def test_a_damaged_folder_gets_a_message(folder, tmp_path, name, spoil, message):
    out = shutil.copytree(folder[0], tmp_path / "copy", ignore=lambda *_: ["models"])
    (out / name).write_text(spoil((out / name).read_text()))
    result = CliRunner().invoke(app, ["report", str(out)], catch_exceptions=False)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(("floor", "status"), [(0, 0), (0.99, 1)])
def test_requirements_set_the_exit_status(tmp_path, floor, status):
    scenario = QUICK | {"require": {"measure": "macro_f1", "at_least": floor}}
    scenario["training"] = {"rounds": 8, "batch_size": 16}
    (tmp_path / "s.yaml").write_text(json.dumps(scenario))
    out = str(tmp_path / "out")
    for command in (["run", f"{tmp_path}/s.yaml", "--engine", "local", "--out"], ["report"]):
        result = CliRunner().invoke(app, [*command, out], catch_exceptions=False)
        assert result.exit_code == status
        assert ("Requirement not met" if status else "Every requirement is met") in result.stdout


@pytest.mark.parametrize("defense", ["fedavg", "fedetf", "fedbn", "fedproto"])
def test_a_saved_model_scores_raw_flows_as_the_run_did(tmp_path, flows, defense):
    flows["proto"] = flows.proto.replace({6: "TCP", 17: "udp"})
    flows.loc[::50, "rate"], flows.loc[1::50, "duration"] = np.inf, np.nan
    flows[:400].to_csv(tmp_path / "train.csv", index=False)
    flows[400:].to_csv(tmp_path / "test.csv", index=False)
    data = {"source": str(tmp_path / "train.csv"), "test": str(tmp_path / "test.csv")}
    scenario = QUICK | {"data": data, "defenses": {"d": defense}, "federation": {"clients": 3}}
    found = row(testbed.run(scenario, engine="local", out=tmp_path / "out").runs, defense="d")
    detectors = list(map(testbed.Detector.load, tmp_path.glob(f"out/{found.model_file}")))
    assert len(detectors) == (3 if found.personalised else 1)
    shuffled = flows[400:].iloc[:, ::-1].rename(columns=str.upper)
    expected = loaded(**data).test.features
    assert sorted(map(tuple, detectors[0].encode(shuffled))) == sorted(map(tuple, expected))
    scores = [accuracy_score(flows.label[400:], each.predict(shuffled)) for each in detectors]
    assert np.mean(scores) == pytest.approx(found.accuracy)
    with pytest.raises(testbed.InputError, match="should hold numbers"):
        detectors[0].predict(flows.assign(rate="fast"))
    with pytest.raises(testbed.InputError, match="reads 'rate'"):
        detectors[0].predict(flows.drop(columns="rate"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [1200, 380])
def test_the_page_draws_in_a_browser_with_no_error_and_no_request(folder, width):
    out, results = folder
    complaints, requests = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda m: m.type == "error" and complaints.append(m.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: complaints.append(dialog))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (out / "report.html").as_uri())

        def choose(**choices):
            for name, label in choices.items():
                page.locator(f"select[name={name}]").first.select_option(label=label)
            page.wait_for_selector("body[aria-busy=false]")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return {f.get_attribute("id") for f in page.locator("figure:visible:has(svg)").all()}

        first, second = results.verdict.split("\n\n")
        assert choose() and page.locator(".headline:visible").inner_text() in second
        choose(setting="attacks.<b>x.label_flip.share=0.01")
        assert page.locator(".headline:visible").inner_text() in first
        assert "kept" in choose(defense=SCRIPT, attack="<b>x", seed="2")
        assert "attacker" in page.locator("#kept").inner_text()
        assert {"projection", "divergence"} <= (shown := choose(defense="[red]"))
        assert "kept" not in shown and "<img src=x>" in page.locator("#recall").inner_text()
        for defense in ("007", "local_only", "fedavg"):
            assert {"curves", "partition", "sweep1"} <= choose(defense=defense, attack="none")
        choose(setting="attacks.<b>x.label_flip.share=1.0")
        assert page.locator(".headline:visible").inner_text() in second
        assert SCRIPT in page.locator("#verdict").inner_text() and not page.locator("img").count()

        score = results.settings[1][1].summary.query("attack == 'door'").score.iloc[1]
        cell = "#heat_map .mark-text text[aria-label*='</script> under door']"
        assert page.locator(cell).text_content() == f"{round(score, 3):.2f}"
        page.locator(cell).click()
        choose()
        assert page.input_value("select[name=attack]") == "door"
        assert page.input_value("select[name=defense]") == SCRIPT
    assert (complaints, requests) == ([], [address])


def test_report_has_no_absolute_paths(tmp_path, flows):
    home = tmp_path / "private user"
    sources = [home / site / "flows.csv" for site in ("east", "west")]
    for index, source in enumerate(sources):
        source.parent.mkdir(parents=True)
        flows[index::2].to_csv(source, index=False)
    command = shlex.join(["testbed", "run", str(home / "s.yaml"), f"--out={home / 'out'}"])
    scenario = QUICK | {"sweep": {"data.source": list(map(str, sources))}}
    testbed.run(scenario, engine="local", out=home / "out", command=command)
    for name in ("report.html", "tables.md", "tables.tex"):
        text = (home / "out" / name).read_text()
        assert "private user" not in text and "east/flows.csv" in text and "west/flows.csv" in text


def test_control_characters_are_escaped_in_files_and_restored_on_read(tmp_path, flows):
    names = {"DoS": "a\u202eb\x07", "DDoS": "\\u202e", "Botnet": "\\u005c\u200f"}
    flows["label"] = flows.label.replace(names)
    scenario = QUICK | {"defenses": {"\x1b[2J\u2066": "mean"}}
    results = testbed.run(scenario, data=flows, engine="local", out=tmp_path)
    for path in [*tmp_path.glob("*.csv"), tmp_path / "manifest.json"]:
        assert not re.search("[\x07\x1b\u200f\u202e\u2066]", path.read_text()), path
    stored = testbed.Results.read(tmp_path)
    assert set(names.values()) <= set(stored.classes["class"]) and stored.verdict == results.verdict


def test_renderer_crash_keeps_results_and_verdict(folder, tmp_path):
    """Under this limit the renderer cannot reserve its address space."""
    out = shutil.copytree(folder[0], tmp_path / "copy", ignore=lambda *_: ["models"])
    limited = [
        "sh",
        "-c",
        'ulimit -v 8000000 && exec "$@"',
        "sh",
        Path(sys.executable).with_name("testbed"),
    ]
    report = subprocess.run([*limited, "report", out], capture_output=True, text=True)
    assert report.returncode == 0 and "The figure renderer crashed" in report.stdout
    assert "seeds cannot tell" in (out / "report.html").read_text()
    figures = subprocess.run([*limited, "report", out, "--figures", "svg"], capture_output=True)
    assert figures.returncode == 1 and b"Error: The figure renderer crashed" in figures.stderr
