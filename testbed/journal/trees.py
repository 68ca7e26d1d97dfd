"""Nested tensors, arrays, bytes and plain values as one safetensors file. Nothing is pickled."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

_OUTLINE, _CHECKSUM = "outline", "checksum"


def encode(tree: dict[str, Any]) -> bytes:
    """Raises TypeError on anything else."""
    tensors: dict[str, Tensor] = {}

    def stored(kind: str, tensor: Tensor) -> dict[str, Any]:
        tensors[name := str(len(tensors))] = tensor
        return {kind: name}

    def outline(node: Any) -> Any:
        match node:
            case Tensor():
                return stored("tensor", node.detach().clone(memory_format=torch.contiguous_format))
            case np.ndarray():
                return stored("array", torch.from_numpy(node.copy()))
            case bytes():
                return stored("bytes", _as_tensor(node))
            case dict():
                return {"dict": [[outline(key), outline(value)] for key, value in node.items()]}
            case list():
                return list(map(outline, node))
        if type(node) in (str, int, float, bool, type(None)):
            return node
        raise TypeError(f"cannot store a {type(node).__name__}")

    tensors[_OUTLINE] = _as_tensor(json.dumps(outline(tree)).encode())
    return safetensors.torch.save(tensors | {_CHECKSUM: _checksum(tensors)})


def decode(content: bytes) -> dict[str, Any]:
    tensors = safetensors.torch.load(content)
    if not torch.equal(tensors.pop(_CHECKSUM), _checksum(tensors)):
        raise ValueError("the checksum differs")

    def rebuilt(node: dict[str, Any]) -> Any:
        ((kind, inside),) = node.items()
        if kind == "dict":
            return dict(inside)
        tensor = tensors[inside].clone()  # a copy is aligned, and so rounds, as the original
        if kind == "tensor":
            return tensor
        return tensor.numpy() if kind == "array" else bytes(tensor.numpy())

    tree: dict[str, Any] = json.loads(bytes(tensors[_OUTLINE].numpy()), object_hook=rebuilt)
    return tree


def read(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged."""
    try:
        return decode(path.read_bytes())
    except OSError, SafetensorError, KeyError, ValueError:
        return None


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    digest = sha256()
    for _, tensor in sorted(tensors.items()):
        digest.update(tensor.flatten().view(torch.uint8).numpy().data if tensor.numel() else b"")
    return _as_tensor(digest.digest())


def _as_tensor(content: bytes) -> Tensor:
    return torch.tensor(np.frombuffer(content, np.uint8))
