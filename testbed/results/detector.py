"""A trained model with its preprocessing, in one safetensors file."""

import json
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from testbed.data.dataset import NumericFeature
from testbed.data.encoder import Encoder
from testbed.errors import InputError, listing
from testbed.models.base import Model
from testbed.models.module import ModuleNetwork, compute_logits, get_state_tensors
from testbed.models.network import seeded
from testbed.scenario.runs import World

_KEY = "fl-testbed detector"
_CHUNK = 4096  # rows at a time
_VERSION_1_KEYS = {"model", "classes", "benign", "features", "inputs", "numeric"}


@dataclass(frozen=True)
class Detector:
    module: nn.Module
    classes: list[str]
    benign: str
    _encoder: Encoder

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """A model that is a plugin must have been defined or imported first."""
        try:
            with safe_open(path, "pt") as file:
                about = json.loads(file.metadata()[_KEY])
            tensors = safetensors.torch.load_file(path)
        except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a model that the testbed saved: {error}") from None
        if set(about) == _VERSION_1_KEYS:  # which has no checksum
            about |= {"list_lengths": {}, "decimal": None, "salt": ""}
        elif about.pop("checksum", None) != _compute_checksum(about, tensors):
            raise InputError(f"{path} is corrupted: its content does not match its checksum.")
        model, classes, benign = about.pop("model"), about.pop("classes"), about.pop("benign")
        with seeded(0):
            module = Model.from_spec(model).build(len(about["inputs"]), len(classes))
        extra_state = {k: v for k, v in module.state_dict().items() if not isinstance(v, Tensor)}
        module.load_state_dict(tensors | extra_state)
        return cls(module.eval(), classes, benign, Encoder.from_dict(about))

    @property
    def features(self) -> list[str]:
        """The columns that it reads."""
        return self._encoder.features

    @property
    def inputs(self) -> list[str]:
        return self._encoder.inputs

    @property
    def numeric(self) -> dict[str, NumericFeature]:
        return self._encoder.numeric

    def encode(self, flows: pd.DataFrame) -> NDArray[np.float32]:
        return self._encoder.encode(flows)[0]

    @torch.no_grad()
    def predict(self, flows: pd.DataFrame) -> pd.Series:
        """Each row's class. Columns other than `features` are ignored.

        Raises:
            InputError: For a row that cannot be classified. It is never called benign.
        """
        inputs, has_value = self._encoder.encode(flows)
        _validate_rows(flows, has_value, "have no value in any feature. Remove them")
        chunks = torch.tensor(inputs).split(_CHUNK)
        logits = torch.cat([compute_logits(self.module, chunk) for chunk in chunks])
        is_finite = logits.isfinite().all(dim=1).numpy()
        _validate_rows(flows, is_finite, "get a non-finite output, so the model has diverged")
        return pd.Series(np.array(self.classes, object)[logits.argmax(dim=1).numpy()], flows.index)


def serialised(world: World, weights: Tensor) -> bytes:
    """The tensors are the module's `state_dict`, and the rest is JSON in the metadata."""
    network, about = _prepared(world)
    state = get_state_tensors(network.loaded(world.network.without_extras(weights)))
    tensors = {name: tensor.detach().contiguous().clone() for name, tensor in state.items()}
    metadata = json.dumps(about | {"checksum": _compute_checksum(about, tensors)})
    return safetensors.torch.save(tensors, {_KEY: metadata})


def _validate_rows(flows: pd.DataFrame, is_valid: NDArray[np.bool_], fault: str) -> None:
    if len(index := flows.index[~is_valid]):
        raise InputError(f"{len(index):,} of the rows (index {listing(index, 5)}) {fault}.")


def _compute_checksum(about: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    digest = sha256(json.dumps(about).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()


@lru_cache(maxsize=64)
def _prepared(world: World) -> tuple[ModuleNetwork, dict[str, Any]]:
    schema = world.data.schema
    about = {
        "model": world.model.to_spec(),
        "classes": schema.classes,
        "benign": schema.classes[schema.benign],
        **Encoder.from_schema(schema, salt=world.data.fingerprint).to_dict(),
    }
    network = ModuleNetwork(world.model.build, len(schema.inputs), len(schema.classes))
    return network, json.loads(json.dumps(about, default=str))  # as `load` will see it
