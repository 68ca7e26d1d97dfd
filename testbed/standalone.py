"""`testbed.aggregate`: one rule or filter, on updates that come from anywhere."""

from collections import defaultdict
from numbers import Integral
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from testbed.errors import InputError
from testbed.plugins.defense import Aggregator, Defense, Robust, works_alone
from testbed.plugins.pipeline import Pipeline
from testbed.plugins.updates import Updates


@overload
def aggregate(rule: str | Defense, updates: Tensor, **options: Any) -> Tensor: ...
@overload
def aggregate(rule: str | Defense, updates: ArrayLike, **options: Any) -> NDArray[Any]: ...
def aggregate(
    rule: str | Defense,
    updates: Tensor | ArrayLike,
    *,
    f: int | None = None,
    weights: ArrayLike | None = None,
    **parameters: Any,
) -> Tensor | NDArray[Any]:
    """Apply an aggregator, giving shape (d,), or a filter, giving (n, d), to (n, d) updates.

    The result has the type and dtype of `updates`; integers give float64. As in a run, rows that
    are not finite are set aside first, so a filter returns that many fewer.

    Args:
        rule: A defense's name, or an instance of one.
        f: How many of the updates may be hostile. Rules that assume a number require it.
        weights: Example counts, for rules that weigh by them. Equal by default.
        parameters: The rule's own, such as Multi-Krum's `m`.
    """
    stage = _stage(rule, f, parameters)
    given = _as_matrix(updates)
    matrix = given.detach().to("cpu", torch.promote_types(given.dtype, torch.float32))
    pipeline = Pipeline([stage], f=0)
    if objection := pipeline.objection(len(matrix)):
        raise InputError(f"{objection}.")

    usable = Updates.bare(matrix).replace(weights=_as_weights(weights, len(matrix)))
    if not np.isfinite(np.einsum("ij->", matrix.numpy())):  # the sum is quicker to ask about
        usable = usable[matrix.isfinite().all(dim=1)]
    set_aside = len(matrix) - len(usable)
    if isinstance(stage, Aggregator):
        result = pipeline.aggregate(usable, set_aside, defaultdict(dict))
    else:
        filtered, _ = pipeline.filter(usable, set_aside, defaultdict(dict))
        result = None if filtered is None else filtered.matrix
    if result is None:
        raise InputError(f"{len(usable)} of {len(matrix)} updates are finite: too few for {stage}.")
    shared = result.untyped_storage().data_ptr() == given.untyped_storage().data_ptr()
    result = result.to(given, copy=shared)
    return result if isinstance(updates, Tensor) else result.numpy()


def _stage(rule: str | Defense, f: int | None, parameters: dict[str, Any]) -> Defense:
    kind = type(rule) if isinstance(rule, Defense) else Defense.named(str(rule))
    if f is not None and not (isinstance(f, Integral) and f >= 0):
        raise InputError(f"f is a number of attackers, and cannot be {f!r}.")
    if f is not None and issubclass(kind, Robust):
        parameters = parameters | {"f": f}
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in parameters.items()}
    stage = kind.of(dict(rule) | plain if isinstance(rule, Defense) else plain)
    if not works_alone(stage):
        raise InputError(f"{stage.name} is not a rule or a filter that works outside a run.")
    if isinstance(stage, Robust) and stage.f is None:
        raise InputError(f"{stage.name} needs f, the number of attackers to assume.")
    return stage


def _as_matrix(updates: Tensor | ArrayLike) -> Tensor:
    try:
        given = updates if isinstance(updates, Tensor) else torch.from_numpy(_plain(updates))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"updates must be an (n, d) array of numbers: {error}") from None
    if given.ndim != 2 or not given.numel() or given.is_complex():
        raise InputError(
            f"updates must be real and of shape (n, d), one row a client, not {tuple(given.shape)}."
        )
    return given if given.is_floating_point() else given.double()


def _plain(updates: ArrayLike) -> NDArray[Any]:
    """Copied only if torch cannot read it where it is."""
    array = np.require(updates, requirements=["C", "W", "E"])
    return array.copy() if min(array.strides, default=0) < 0 else array


def _as_weights(weights: ArrayLike | None, clients: int) -> Tensor:
    counts = np.ones(clients) if weights is None else np.asarray(weights)
    numbers = counts.shape == (clients,) and counts.dtype.kind in "iuf"
    if not numbers or not (np.isfinite(counts) & (counts > 0)).all():
        raise InputError(
            f"weights must be {clients} positive, finite numbers, one for each update."
        )
    return torch.from_numpy(counts.astype(float))
