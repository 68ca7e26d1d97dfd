import random
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import defended, run, updates_of
from pydantic import model_validator
from typer.testing import CliRunner

import testbed
from testbed import Aggregator, Attack, ContractBroken, Defense, InputError, Model, Robust
from testbed.cli import app
from testbed.plugins.defense import works_alone

BUILT_IN = [
    plugin
    for kind in (Attack, Defense, Model)
    for plugin in kind.all()
    if plugin.__module__.startswith(("testbed_", "testbed."))
]

WRONG_RULES = """
import torch
from testbed import Aggregator

class BraveMean(Aggregator, name="test_brave_mean"):
    invariants = ("honest_range",)

    def aggregate(self, updates):
        return updates.matrix.mean(dim=0)

    def kappa(self, clients, f):
        return 100.0

class LowerMedian(Aggregator, name="test_lower_median"):
    invariants = ("order", "negation")

    def aggregate(self, updates):
        return updates.matrix.median(dim=0).values

class InPlace(Aggregator, name="test_in_place"):
    factor: float

    def aggregate(self, updates):
        return updates.matrix.mul_(self.factor).mean(dim=0)
"""


def cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "200"})


def broken(plugin):
    found = {}
    for contract in testbed.contracts(plugin):
        try:
            contract.check()
        except ContractBroken as error:
            found[contract.promise] = str(error)
    return found


@pytest.mark.parametrize("contract", testbed.contracts(*BUILT_IN), ids=str)
def test_built_ins_keep_their_contracts(contract):
    contract.check()


def test_check_fails_wrong_rules_and_prints_small_counter_examples(tmp_path):
    (path := tmp_path / "wrong.py").write_text(WRONG_RULES)
    assert "--set test_in_place.PARAMETER=VALUE" in cli("check", path).output
    result = cli("check", path, "--set", "test_in_place.factor=2")
    failed = [
        line.removeprefix("FAILED ") for line in result.output.splitlines() if "FAILED" in line
    ]
    assert result.exit_code == 1 and [line.split(":")[0] for line in failed] == (
        ["test_brave_mean"] * 2 + ["test_lower_median"] + ["test_in_place"] * 2
    )
    assert "honest range" in failed[0] and "kappa" in failed[1] and "negation" in failed[2]
    assert "updates [[1], [0], [0]] and f=1, where rows [0] are hostile" in result.output
    assert "It changed its input" in result.output


@pytest.mark.parametrize(
    ("invariant", "rule"),
    [
        ("order", lambda matrix: matrix[0]),
        ("translation", lambda matrix: matrix.mean().expand(matrix.shape[1])),
        ("scale", lambda matrix: matrix.clamp(-1000, 1000).mean(dim=0)),
        ("rotation", lambda matrix: matrix.quantile(0.5, dim=0)),
    ],
)
def test_each_invariant_can_fail(invariant, rule):
    class Wrong(Aggregator, name="test_wrong"):
        invariants = (invariant,)

        def aggregate(self, updates):
            return rule(updates.matrix)

    (promise,) = broken(Wrong)
    assert invariant[:4] in promise


def test_a_precondition_that_allows_too_few_clients_is_found():
    class Eager(Robust, Aggregator, name="test_eager"):
        def fewest_clients(self, f):
            return max(1, 2 * f)

        def aggregate(self, updates):
            return updates.matrix.sort(dim=0).values[updates.f : len(updates) - updates.f].mean(0)

    assert "It gave [nan]" in "".join(broken(Eager).values())


@pytest.mark.parametrize(
    ("craft", "message"),
    [
        (lambda view: view.updates * random.random(), "two different models"),
        (lambda view: view.updates.neg_(), "changed its input"),
        (lambda view: view.honest.mean(dim=0), "not finite"),  # with no honest client
        (lambda view: view.updates.double() * 1e60, "not finite in float32"),
        (lambda view: view.updates[:, :3], "shaped like"),
        (lambda view: view.updates @ torch.ones(2), "view.updates @ torch.ones(2)"),
    ],
)
def test_a_wrong_attack_is_found(craft, message):
    class Wrong(Attack, name="test_wrong"):
        def craft(self, view: testbed.HonestUpdates):
            return craft(view)

    (found,) = broken(Wrong).values()
    assert message in found and "federation" not in found


def test_a_rule_that_believes_claimed_counts_is_not_robust():
    class Heaviest(Aggregator, name="test_heaviest"):
        invariants = ("honest_range",)

        def aggregate(self, updates):
            heaviest = updates.matrix[updates.weights == updates.weights.max()]
            return testbed.aggregate("median", heaviest)

    assert list(broken(Heaviest)) == ["stays within each coordinate's honest range"]


def test_a_goal_that_is_not_boolean_and_a_misspelt_method_are_found():
    class Counted(Attack, name="test_counted"):
        def goal(self, schema, test):
            return testbed.Goal(1 - np.eye(len(schema.classes), dtype=int))

    class Misspelt(Attack, name="test_misspelt"):
        def craft_updates(self, view):
            return -view.updates

    assert "square boolean array" in "".join(broken(Counted).values())
    with pytest.raises(InputError, match="defines none of"):
        testbed.contracts(Misspelt)


def test_a_mistyped_invariant_is_refused():
    class Typo(Aggregator, name="test_typo"):
        invariants = ("rotaton",)

        def aggregate(self, updates):
            return updates.matrix[0]

    with pytest.raises(InputError, match="Did you mean 'rotation'"):
        testbed.contracts(Typo)


@pytest.mark.parametrize("kind", ["attack", "defense"])
def test_a_new_plugin_passes_its_checks_runs_and_is_never_overwritten(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, path = f"test_new_{kind}", Path(f"test_new_{kind}.py")
    assert cli("new", kind, name).exit_code == 0 and len(path.read_text().splitlines()) < 20
    assert cli("check", path).exit_code == 0
    assert name in cli("list", kind, "--plugin", path).output
    scenario = {"plugins": [path], f"{kind}s": {"mine": name}, "training": {"rounds": 1}}
    runs = testbed.run(scenario | {"seeds": [0]}, engine="local").runs
    assert runs.status.tolist() == ["ok"] * 2 and runs.model_hash.is_unique
    Path("precious.py").write_text("mine")
    assert cli("new", kind, "precious").exit_code == 2 and Path("precious.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new", "attack", "../up"], "snake case"),
        (["new", "attack", "alie"], "is taken"),
        (["new", "atack", "x"], "Did you mean 'attack'"),
        (["check", "missing.py"], "missing.py does not exist"),
        (["list", "attaks"], "Did you mean 'attacks'"),
        (["describe", "fl_trust"], "Did you mean 'fltrust'"),
    ],
)
def test_bad_input_to_the_plugin_commands(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.exit_code == 2 and message in result.output and not list(tmp_path.iterdir())


def test_describe_shows_the_threat_model_the_citation_and_the_parameters():
    shown = cli("describe", "alie").output
    for part in ("A little is enough", "honest clients' updates", "Baruch", "z: -1.5", "every"):
        assert part in shown
    everything = cli("list").output
    for name in ("min_max", "nnm", "cnn1d", "dirichlet", "unsw-nb15", "papers/fedcep"):
        assert f"\n{name} " in everything and cli("describe", name).exit_code == 0


@pytest.mark.parametrize(
    "rule",
    [
        pytest.param(kind.of({}), id=kind.name)
        for kind in BUILT_IN
        if issubclass(kind, testbed.Filter) and works_alone(kind.of({}))
    ],
)
def test_inflated_example_counts_gain_nothing_through_any_filter(rule):
    matrix = torch.tensor(np.random.default_rng(0).normal(size=(9, 400)))
    truthful, inflated = (
        defended([rule], updates_of(matrix, [claim] * 2 + [10] * 7, f=2)) for claim in (10, 1e9)
    )
    torch.testing.assert_close(inflated, truthful)


def test_robust_filter_that_passes_claimed_counts_breaks_contract():
    class Trusting(Robust, testbed.Filter, name="test_trusting"):
        def filter(self, updates):
            return updates.replace(matrix=updates.matrix.clamp(-1, 1))

    assert list(broken(Trusting)) == ["gives no weight to inflated example counts"]


def test_rule_that_uses_server_rows_meets_degenerate_updates():
    class DividesByNorm(Aggregator, name="test_divides_by_norm"):
        def aggregate(self, updates):
            own = updates.server.train(updates.server.rows[:20], updates.rng)
            units = updates.matrix / updates.matrix.norm(dim=1, keepdim=True)
            return units.mean(dim=0) * own.norm()

    assert "It gave [nan" in "".join(broken(DividesByNorm).values())


@pytest.mark.parametrize(
    ("base", "name", "message"),
    [
        (Attack.named("sign_flip"), "posion", "Did you mean `poison`"),
        (Attack.named("sign_flip"), "forge_claims", "Did you mean `forge`"),
        (Defense.named("mean"), "fewest_client", "Did you mean `fewest_clients`"),
        (Defense.named("mean"), "filter", "a hook of Filter"),
    ],
)
def test_misspelt_hook_beside_a_real_one_breaks_contract(base, name, message):
    namespace = {"__module__": __name__, name: lambda self, *arguments: None}
    plugin = type(base)("Misspelt", (base,), namespace, name="test_misspelt_hook")
    assert message in broken(plugin)["has no misspelt hook"]


def call_helper(plugin, matrix):
    return plugin.aggregate_rows(matrix)


def test_validators_and_called_helpers_are_not_misspelt_hooks():
    class WithHelpers(Aggregator, name="test_with_helpers"):
        @model_validator(mode="after")
        def check_aggregate(self):
            return self

        def aggregate_rows(self, matrix):
            return matrix.mean(dim=0)

        def aggregate(self, updates):
            return call_helper(self, updates.matrix)

    assert "has no misspelt hook" not in broken(WithHelpers)


def test_misspelt_hook_in_a_mixin_breaks_contract():
    class Mixin:
        def poisson(self, rows, schema, rng):
            return rows[rng.poisson(1, len(rows)) > 0]

    class Mixed(Mixin, Attack.named("sign_flip"), name="test_mixed"):
        pass

    assert "Did you mean `poison`" in broken(Mixed)["has no misspelt hook"]


def test_run_helper_rejects_failed_runs():
    class Raising(Attack, name="test_raising"):
        def tamper(self, payload):
            raise RuntimeError("expected failure")

    with pytest.raises(AssertionError, match="expected failure"):
        run(attacks={"a": Raising()})
