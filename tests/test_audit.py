"""The audit finds what is there, never looks at the test rows to do so, and can be reproduced."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import plan, row
from typer.testing import CliRunner

import testbed
from testbed import Attack, InputError, OwnUpdates
from testbed.auditing.bench import Bench, Cell
from testbed.auditing.findings import Finding, confirm
from testbed.auditing.harm import RECALL, Pair, Reading, harm
from testbed.auditing.space import Candidate, Space
from testbed.cli import app
from testbed.registry import _registered

SMALL = {
    "data": {"max_rows": 1500},
    "model": {"mlp": {"hidden": [16]}},
    "federation": {"clients": 5, "partition": "iid"},
    "training": {"rounds": 4, "batch_size": 32},
    "adversary": {"clients": 1},
    "seeds": [0, 1],
}


class Sleeper(Attack):
    """Honest at its default."""

    name = "sleeper"
    scale: float = 1.0

    @classmethod
    def ranges(cls, schema):
        return {"scale": (-12.0, 1.0)}

    def craft(self, view: OwnUpdates):
        return self.scale * view.updates


class Crashing(Attack):
    name = "crashing"

    def craft(self, view: OwnUpdates):
        raise RuntimeError("on purpose")


class Demanding(Sleeper):
    name = "demanding"
    needed: int


def offer(patch, *attacks):
    """Make these the only attacks that there are."""
    kinds = [Attack.named(each) if isinstance(each, str) else each for each in attacks]
    patch.setitem(_registered, "attack", {kind.name: kind for kind in kinds})


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    out, batches, read = tmp_path_factory.mktemp("audit"), [], Bench.read

    def noting(bench, cells):
        batches.append((bench.scenario.data.validation, cells := list(cells)))
        return read(bench, cells)

    scenario = SMALL | {"defenses": {"../[b]median": "median", "bulyan": "bulyan"}}
    with pytest.MonkeyPatch.context() as patch:
        offer(patch, Sleeper, Demanding, "backdoor", "absent", "disobey")
        patch.setattr(Bench, "read", noting)
        found = testbed.audit(scenario, budget=40, engine="local", out=out)
    return found, batches, out, scenario


def finding(audit, defense, measure):
    return audit.findings.set_index(["defense", "measure"]).loc[defense, measure]


def test_it_finds_harm_that_no_default_does(audited):
    worst = finding(audited[0], "fedavg", "macro_f1")
    assert worst.gain > 0.1 and worst.gain == pytest.approx(worst.harm - worst.default_harm)
    assert worst.breaks_at == 0.2 and np.isnan(worst.holds_at)
    assert finding(audited[0], "../[b]median", "macro_f1").harm < worst.harm / 2
    assert audited[0].search.attack.str.contains("sleeper.*scale").any()


def test_a_default_that_turns_out_worse_is_the_finding():
    lucky, default = (Cell("d", Candidate(name, ()), (0,)) for name in ("lucky", "default"))

    def read(cells):
        return {c: [Reading({"macro_f1": Pair(1, 0.9 if c == lucky else 0.5)})] for c in cells}

    bench = SimpleNamespace(read=read, scenario=testbed.Scenario.of({}))
    ((worse, found),) = confirm([Finding("macro_f1", lucky, default)], bench, 10).items()
    assert worse.found == default and (found["attack"], found["harm"]) == ("default", 0.5)


def test_the_search_keeps_to_its_budget_and_to_rows_and_seeds_of_its_own(audited):
    searched = [cell for held_out, cells in audited[1] if held_out for cell in cells]
    reported = [cell for held_out, cells in audited[1] if not held_out for cell in cells]
    assert [held_out for held_out, _ in audited[1]] == [True] * 5 + [False] * 2
    assert 25 < sum(cell.defense == "fedavg" for cell in searched) <= 40
    assert {seed for cell in searched for seed in cell.seeds} == {1000, 1001, 1002}
    assert {cell.seeds for cell in reported} == {(0, 1)}


def test_each_scenario_file_reproduces_its_finding(audited, monkeypatch):
    offer(monkeypatch, Sleeper, "backdoor", "absent", "disobey")
    found, _, out, _ = audited
    assert len(found.findings) == 6
    for each in pd.read_csv(out / "audit-1/findings.csv").to_dict("records"):
        results = testbed.run(out / "audit-1" / each["scenario"], engine="local")
        cell, classes = row(results.summary, "found", each["defense"]), results.classes
        classes = classes[(classes.defense == each["defense"]) & (classes.support >= 10)]
        recalls = classes.pivot(index=["seed", "class"], columns="attack", values="recall")
        again = {
            "macro_f1": cell.degradation,
            "backdoor_success": cell.attack_success - cell.attack_success_clean,
            "class_recall": (recalls["none"] - recalls["found"]).groupby("seed").max().mean(),
        }
        assert again[each["measure"]] == pytest.approx(each["harm"], abs=1e-12)


def test_what_cannot_take_part_is_named(audited):
    assert audited[0].left_out.keys() == {"bulyan", "demanding"} and not audited[0].failures


def test_a_rerun_keeps_an_earlier_audit_that_differs(audited):
    found, _, out, _ = audited
    assert found.save(out) == out / "audit-1"
    assert testbed.Audit(**vars(found) | {"scenarios": {}}).save(out) == out / "audit-2"
    assert len(list((out / "audit-1").glob("*.yaml"))) == 6


def test_the_command_shows_findings_and_fails_if_an_attack_did(tmp_path, monkeypatch):
    offer(monkeypatch, Crashing, "absent")
    (tmp_path / "s.yaml").write_text(str(SMALL))
    words = ["audit", str(tmp_path / "s.yaml"), "--engine", "local", "--out", str(tmp_path / "o")]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 1 and "on purpose" in result.output and "by absent" in result.output


@pytest.mark.parametrize(
    ("changes", "budget", "message"),
    [
        ({"sweep": {"training.lr": [1, 2]}}, 100, "one setting"),
        ({"adversary": {"clients": 0}}, 100, "needs an attacker"),
        ({}, 10, "the budget must be"),
        ({}, 60.5, "the budget must be"),
        ({"adversary": {"knows": "own"}, "attacks": {"a": "alie"}}, 100, "knows more than"),
    ],
)
def test_bad_input_is_refused_before_training(changes, budget, message):
    with pytest.raises(InputError, match=message):
        testbed.audit(SMALL | changes, budget=budget, engine="local")


def test_a_defense_that_diverges_by_itself_gets_no_finding(monkeypatch):
    offer(monkeypatch, "absent")
    found = testbed.audit(SMALL | {"training": {"rounds": 2, "lr": 1e30}}, engine="local")
    assert found.findings.empty and "diverges with no attack" in str(found.failures)


def test_a_class_that_was_weak_already_can_still_be_broken():
    assert harm([Reading({RECALL: Pair(0.3, 0)})], RECALL).breaks


def space_of(**settings):
    made = plan(**settings)
    return Space(made.scenario, made.datasets[0].schema)


def test_the_threat_model_limits_the_attacks():
    def names(knows):
        return {c.chain[0].name for c in space_of(adversary={"knows": knows}).defaults}

    assert "label_flip" in names("own") and {"alie", "tailored"}.isdisjoint(names("own"))
    assert names("defense") - names("honest") >= {"tailored"} and "alie" in names("honest")


def test_every_variation_is_what_its_written_form_gives():
    space, rng = space_of(), np.random.default_rng(0)
    for default in space.defaults:
        varied = {space.varied(default, rng) for _ in range(20)}
        for each in varied:
            assert tuple(map(Attack.from_spec, each.spec)) == each.chain
        kind = type(default.chain[0])
        if kind.__module__.startswith("testbed_") and kind.ranges(space._schema):
            assert len({Candidate.of(each.chain[0]) for each in varied}) > 1, kind.name


def test_ranges_that_make_no_sense_are_refused(monkeypatch):
    class Wrong(Sleeper):
        ranges = classmethod(lambda cls, schema: {"scale": (2, 1)})

    offer(monkeypatch, Wrong)
    with pytest.raises(InputError, match=r"sleeper: `ranges` must give"):
        space_of()


def test_the_worst_class_is_each_runs_own():
    losses = [("a", 0.3), ("b", 0.6), ("b", 0.9)]
    worst = harm([Reading({RECALL: Pair(1, 1 - loss)}, name) for name, loss in losses], RECALL)
    assert worst.victims == "b, a" and worst.size.mean == pytest.approx(0.6)


def test_defenses_can_assume_another_number_of_attackers():
    made = plan(adversary={"clients": 4, "assumed": 2}, defenses={"k": "krum"})
    assert not made.runs[-1].objection and made.runs[-1].trial.pipeline.chain[0].f == 2


def test_no_harm_is_no_break_even_with_nothing_to_lose():
    assert not harm([Reading({RECALL: Pair(0, 0)})], RECALL).breaks
