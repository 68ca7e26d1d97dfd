"""Hostile or vast input gets a result or a clear error, and a broken plugin fails alone."""

import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, loaded, plan, run
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import testbed
from testbed import InputError, Scenario
from testbed.scenario.source import Source, bundled_scenarios, parse_yaml

BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}, *a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 15)
)
TEXTS = [path.read_text() for path in bundled_scenarios().values()]
WORDS = sorted(
    {*Scenario.model_fields, *" ".join(TEXTS).translate({ord(c): " " for c in ":[]{},"}).split()}
)
words = st.sampled_from(WORDS)
scalars = words | st.text(max_size=5) | st.none() | st.booleans() | st.integers() | st.floats()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | scalars, inner, max_size=3),
)


def read(spec, overrides=None):
    with suppress(InputError):
        list(Scenario.of(Source.of(spec, overrides or {}).settings()).variants())


@settings(max_examples=300)
@given(st.binary() | st.text() | st.text("-:[]{}&*!|>'\"%@?, \n\t<a1"))
def test_any_text_is_parsed_or_refused(text):
    with suppress(InputError):
        parse_yaml(text)


@settings(max_examples=200)
@given(
    st.sampled_from(TEXTS), st.integers(0, 999), st.integers(0, 9), words | st.text(":[]{}&*!- \n")
)
def test_a_mangled_scenario_is_read_or_refused(text, at, cut, noise):
    at = len(text) - at % len(text)
    with suppress(InputError):
        if isinstance(spec := parse_yaml(text[:at] + noise + text[at + cut :]), dict):
            read(spec)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(list(Scenario.model_fields)), values, max_size=2))
def test_any_values_are_read_or_refused(spec):
    read(spec)


@settings(max_examples=300)
@given(
    st.sampled_from(TEXTS),
    st.sampled_from(list(Scenario.model_fields)),
    st.lists(words, max_size=3),
    values,
)
def test_any_override_is_applied_or_refused(text, section, steps, value):
    read(YAML(typ="safe").load(text), {".".join([section, *steps]): value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOMB, "100,000 values"),
        (MERGES, "100,000 values"),
        ("a: &a [*a]", "contains itself"),
        ("[" * 9999, "nested over 32"),
        ("a: !!bool x", "not valid YAML"),
        ("%YAML 1.7\n---\na: 1", "not valid YAML"),
        ('plugins: ["~nobody-here/\\0.py"]', "does not exist"),
        ("#" * 300_000, "256,000 bytes"),
        ("seeds: [" + "9" * 5000 + "]", "not valid YAML"),
    ],
    ids=lambda text: text[:12],
)
def test_vast_files_are_refused(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        testbed.run(tmp_path / "s.yaml", engine="local")


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"seeds": range(10**12)}, "100,000 values"),
        ({"seeds": list(range(1001))}, "at most 1000"),
        ({"seeds": range(1000), "sweep": {"training.rounds": range(1, 102)}}, "100,000 runs"),
        (
            {"sweep": {f"training.{k}": range(1, 30) for k in ("rounds", "epochs", "lr")}},
            "settings",
        ),
        ({"federation": {"clients": 10**9}}, "100000"),
        ({"training": {"rounds": 10**9}}, "100000"),
        ({"model": {"mlp": {"hidden": [10**6, 10**6]}}}, "parameters, and the limit"),
        ({"model": {"cnn1d": {"hidden": 10**9}}}, "parameters, and the limit"),
        (
            {"model": {"mlp": {"hidden": [9000, 9000]}}, "federation": {"clients": 1000}},
            "needs about",
        ),
    ],
)
def test_vast_studies_are_refused(scenario, message):
    with pytest.raises(InputError, match=message):
        run(**scenario)


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="5,000 columns"):
        loaded(pd.DataFrame(np.zeros((2, 5001))))


def spin():
    while True:
        with suppress(Exception):
            time.sleep(0.01)


@pytest.mark.parametrize(
    ("fault", "words"), [(spin, "no progress for 1 s"), (sys.exit, "SystemExit")]
)
def test_a_plugin_that_hangs_or_exits_fails_only_its_own_runs(fault, words):
    class OnTheServer(testbed.Filter, name="test_on_the_server"):
        def filter(self, updates):
            fault()

    class InTraining(testbed.Objective, name="test_in_training"):
        def penalty(self, client):
            return lambda batch: fault()

    plan()  # so that no import counts as a hang
    scenario = QUICK | {"defenses": {"server": OnTheServer(), "client": InTraining()}}
    runs = testbed.run(scenario, engine="local", deadline=1).runs
    assert runs.status.tolist() == ["ok", "failed", "failed"]
    assert all(words in error and "fault()" in error for error in runs.error[1:])
    assert runs.model_hash[0] == run().runs.model_hash[0]


def test_long_training_is_no_hang():
    class Slow(testbed.Objective, name="test_slow"):
        def penalty(self, client):
            return lambda batch: time.sleep(0.1) or 0 * batch.logits.sum()

    scenario = QUICK | {"defenses": {"slow": Slow()}, "federation": {"clients": 1}}
    scenario |= {"training": {"rounds": 1}, "adversary": {"clients": 0}}
    assert set(testbed.run(scenario, engine="local", deadline=1).runs.status) == {"ok"}
