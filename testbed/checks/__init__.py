"""Contracts: what every plugin must do, and what a rule promises. Hypothesis tests them."""

from functools import partial

from testbed.checks.contract import Contract, ContractBroken
from testbed.checks.hooks import check_hook_names
from testbed.checks.in_runs import run_contracts
from testbed.checks.rules import rule_contracts
from testbed.errors import InputError
from testbed.models.base import Model
from testbed.plugins.attack import Attack
from testbed.plugins.defense import Defense
from testbed.registry import Component

__all__ = ["CHECKABLE", "Contract", "ContractBroken", "contracts"]

CHECKABLE = (Attack, Defense, Model)


def contracts(*plugins: Component | type[Component]) -> list[Contract]:
    """The contracts of attacks, defenses or models. A class is checked at its defaults.

    In pytest:

        @pytest.mark.parametrize("contract", testbed.contracts(MyRule), ids=str)
        def test_my_rule(contract):
            contract.check()
    """
    found = []
    for given in plugins:
        plugin = given.of({}) if isinstance(given, type) and issubclass(given, CHECKABLE) else given
        if not isinstance(plugin, CHECKABLE):
            raise InputError(f"{given!r} is not an attack, a defense or a model.")
        Component.from_spec(plugin)  # which insists on a name
        checks = rule_contracts(plugin) if isinstance(plugin, Defense) else {}
        checks |= run_contracts(plugin) | {"has no misspelt hook": check_hook_names}
        for promise, check in checks.items():
            found.append(Contract(plugin, promise, partial(check, plugin)))
    return found
