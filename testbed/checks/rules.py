"""The contracts of aggregators and filters that work on bare updates."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testbed.checks.cases import Matrix, Round, attacked_rounds, generic_rounds, shown, sizes
from testbed.checks.contract import ContractBroken, search
from testbed.checks.server import attach_server
from testbed.errors import InputError, NeedsARun, unknown
from testbed.plugins.defense import Aggregator, Defense, Filter, Robust, works_alone
from testbed.plugins.pipeline import checked
from testbed.plugins.updates import Updates

_EXAMPLES = 100
_TOLERANCE = 1e-5  # relative, so that a rule may compute in float32
_BOAST = 1e6  # the examples that an attacker claims, beside an honest client's one

Change = Callable[[Matrix], Matrix]


def rule_contracts(rule: Defense) -> dict[str, Callable[[Any], None]]:
    for name in rule.invariants:
        if name not in INVARIANTS:
            raise InputError(f"{rule.name}: {unknown('invariant', name, INVARIANTS)}")
    promises = dict(INVARIANTS[name] for name in rule.invariants)
    if isinstance(rule, Aggregator) and type(rule).kappa is not Aggregator.kappa:
        promises["stays within its (f, kappa) bound"] = _kappa_bound
    if promises and not _takes_bare_updates(rule):
        raise InputError(f"{rule.name} works only in a run, so it can declare no invariants.")
    if not works_alone(rule):
        return {}
    if isinstance(rule, Robust):
        promises["gives no weight to inflated example counts"] = check_claimed_counts
    return {
        "is finite, repeatable and leaves updates alone, from its precondition up": _sound
    } | promises


def _apply(rule: Defense, case: Round, dtype: torch.dtype = torch.float64) -> Matrix:
    output = _call_rule(rule, case, dtype)
    result = output.matrix[output.clients.argsort()] if isinstance(output, Updates) else output
    return result.double().numpy()


def _call_rule(rule: Defense, case: Round, dtype: torch.dtype) -> Tensor | Updates:
    """A rule that asks for the server's rows or network is called again, with a server."""
    try:
        return _call_on_updates(rule, _build_updates(rule, case, dtype))
    except NeedsARun:
        return _call_on_updates(rule, attach_server(_build_updates(rule, case, dtype)))


def _build_updates(rule: Defense, case: Round, dtype: torch.dtype) -> Updates:
    given = Updates.bare(torch.tensor(case.updates, dtype=dtype))
    weights = given.weights.index_fill(0, torch.tensor(case.hostile, dtype=torch.long), _BOAST)
    return given.replace(f=case.f if isinstance(rule, Robust) else 0, weights=weights)


def _call_on_updates(rule: Defense, given: Updates) -> Tensor | Updates:
    matrix, weights = given.matrix.clone(), given.weights.clone()
    output: Tensor | Updates
    if isinstance(rule, Aggregator):
        output = checked(rule.aggregate(given), matrix[0], rule)
    else:
        assert isinstance(rule, Filter)
        output = rule.filter(given)
        sizes = {len(output.matrix), len(output.weights), len(output.clients)}
        if output.matrix.shape[1:] != matrix.shape[1:] or len(sizes) > 1:
            raise ContractBroken("Its updates, weights and clients no longer match in shape.")
    if not torch.equal(given.matrix, matrix) or not torch.equal(given.weights, weights):
        raise ContractBroken(f"It changed its input, to {shown(given.matrix.double().numpy())}.")
    return output


def _takes_bare_updates(rule: Defense) -> bool:
    if not works_alone(rule):
        return False
    try:
        n, f = sizes(rule)[-1]
        case = Round(np.arange(2.0 * n).reshape(n, 2), f)
        _call_on_updates(rule, _build_updates(rule, case, torch.float64))
    except Exception as error:  # any other shows in the contracts
        return not isinstance(error, NeedsARun)
    return True


def check_claimed_counts(rule: Defense) -> None:
    """A minority's claims must not change the result. A filter is followed by FedAvg."""

    def compute_result(case: Round) -> Matrix:
        output = _call_rule(rule, case, torch.float64)
        if isinstance(output, Updates):
            output = output.weighted_mean(output.weights)
        return output.double().numpy()

    def test(case: Round) -> None:
        truthful = compute_result(replace(case, hostile=()))
        when = "With a minority claiming a million examples"
        _expect(compute_result(case), truthful, case.updates, when)

    pairs = [(n, f) for n, f in sizes(rule) if n > 2 * f]
    search(attacked_rounds(pairs or sizes(rule)), test, _EXAMPLES)


def _sound(rule: Defense) -> None:
    def test(case: Round) -> None:
        first, second = (_apply(rule, case, torch.float32) for _ in range(2))
        if not np.isfinite(first).all():
            raise ContractBroken(f"It gave {shown(first)}, in float32.")
        if not np.array_equal(first, second):
            raise ContractBroken(
                f"It gave {shown(first)}, and then {shown(second)}. "
                "Draw from updates.rng, and keep state in updates.memory."
            )

    search(attacked_rounds(sizes(rule)), test, _EXAMPLES)


def _expect(found: Matrix, expected: Matrix, inputs: Matrix, when: str) -> None:
    slack = _TOLERANCE * np.abs(inputs).max()
    if found.shape != expected.shape or not np.allclose(found, expected, rtol=0, atol=slack):
        raise ContractBroken(f"{when}, it gave {shown(found)} and not {shown(expected)}.")


def _commutes(changes: dict[str, Change], rule: Defense) -> None:
    def test(case: Round) -> None:
        result = _apply(rule, case)
        for when, change in changes.items():
            changed = case.with_updates(change(case.updates))
            _expect(_apply(rule, changed), change(result), changed.updates, when)

    search(generic_rounds(sizes(rule)), test, _EXAMPLES)


def _shifted(values: Matrix) -> Matrix:
    return np.asarray(values + np.array([-13, 7, 0, 40])[: values.shape[-1]])


def _rotated(values: Matrix) -> Matrix:
    square = np.random.default_rng(0).normal(size=(values.shape[-1],) * 2)
    rotation = np.linalg.qr(square).Q
    rotation[:, 0] *= np.sign(np.linalg.det(rotation))  # or it might be a reflection
    return np.asarray(values @ rotation)


def _order(rule: Defense) -> None:
    def test(case: Round) -> None:
        expected = _apply(rule, case)
        for when, order in (("reversed", np.flip), ("moved down a row", partial(np.roll, shift=1))):
            found = _apply(rule, case.with_updates(order(case.updates, axis=0).copy()))
            sort = partial(np.sort, axis=0) if expected.ndim == 2 else np.asarray
            _expect(sort(found), sort(expected), case.updates, f"With the updates {when}")

    # With the very fewest clients, ties are built into many rules: two points are equally apart.
    pairs = sizes(rule)
    roomy = [(n, f) for n, f in pairs if (n - 1, f) in pairs and n > 3]
    search(generic_rounds(roomy or pairs), test, _EXAMPLES)


def _with_honest_majority(rule: Defense, test: Callable[[Round], None]) -> None:
    """A rule that takes `f` is held to its own precondition, even if that allows less."""
    pairs = [(n, f) for n, f in sizes(rule) if n > 2 * f or isinstance(rule, Robust)]
    search(attacked_rounds(pairs), test, 2 * _EXAMPLES)


def _honest_range(rule: Defense) -> None:
    def test(case: Round) -> None:
        result, low, high = _apply(rule, case), case.honest.min(axis=0), case.honest.max(axis=0)
        if not ((low - _TOLERANCE <= result) & (result <= high + _TOLERANCE)).all():
            raise ContractBroken(
                f"It gave {shown(result)}, and the honest range is {shown(low)} to {shown(high)}."
            )

    _with_honest_majority(rule, test)


def _kappa_bound(rule: Aggregator) -> None:
    def test(case: Round) -> None:
        if (kappa := rule.kappa(len(case.updates), case.f)) is None:
            return
        result, variance = _apply(rule, case), case.honest.var(axis=0).sum()
        error = np.square(result - case.honest.mean(axis=0)).sum()
        if not error <= kappa * variance + _TOLERANCE:
            raise ContractBroken(
                f"It gave {shown(result)}, at a squared distance of {error:.4g} from the honest "
                f"mean. The bound is {kappa:.4g} x the honest variance of {variance:.4g}."
            )

    _with_honest_majority(rule, test)


_SHIFTS: dict[str, Change] = {"With the coordinates moved by -13, 7, 0 and 40": _shifted}
_SCALINGS: dict[str, Change] = {
    f"With everything times {factor:g}": partial(np.multiply, factor) for factor in (1e-6, 1e6)
}

INVARIANTS: dict[str, tuple[str, Callable[[Any], None]]] = {
    "order": ("does not depend on the clients' order", _order),
    "translation": ("commutes with translation", partial(_commutes, _SHIFTS)),
    "scale": ("commutes with scaling", partial(_commutes, _SCALINGS)),
    "negation": ("commutes with negation", partial(_commutes, {"Negated": np.negative})),
    "rotation": ("commutes with rotation", partial(_commutes, {"Rotated": _rotated})),
    "honest_range": ("stays within each coordinate's honest range", _honest_range),
}
