"""The bytes that travel. Their lengths are the testbed's byte counts.

docs/architecture.md describes the format.
"""

import zlib
from collections.abc import Mapping
from io import BytesIO
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed.errors import MalformedPayload
from testbed.models.layout import Layout
from testbed.plugins.defense import Shape
from testbed.plugins.updates import Packet

Mask = NDArray[np.bool_]

_FLOAT = np.dtype("<f4")
_WIDTHS = (1, 2, 4, 8, 16)  # bits that a level takes up before it is entropy-coded


def write_floats(values: Tensor | NDArray[np.float32] | float) -> bytes:
    with np.errstate(over="ignore"):
        plain = values.detach().numpy() if isinstance(values, Tensor) else values
        return np.asarray(plain, _FLOAT).tobytes()


def write_tensors(tensors: Mapping[str, Tensor], shapes: Mapping[str, Shape]) -> bytes:
    """Side traffic. A matrix's rows of zeros, such as those of absent classes, cost one bit."""
    parts = []
    for name, shape in shapes.items():
        if not isinstance(tensor := tensors.get(name), Tensor) or tensor.shape != shape:
            raise TypeError(f"{name} must be a tensor of shape {shape}")
        if len(shape) == 2:
            filled = tensor.ne(0).any(dim=1)
            parts.append(np.packbits(filled.numpy()).tobytes())
            tensor = tensor[filled]
        parts.append(write_floats(tensor))
    return b"".join(parts)


def write_packet(packet: Packet, agreed: Mask | None) -> bytes:
    """`agreed` marks the coordinates that the reader expects, if not all."""
    kept = packet.kept if agreed is None or packet.kept is None else packet.kept[agreed]
    parts, sparse, width = [], False, 0
    if kept is not None and not kept.all():
        parts, sparse = [_deflated(np.packbits(kept))], True
    if packet.scales is None:
        parts.append(write_floats(packet.values))
    else:
        width, packed = _pack_levels(packet.values)
        parts += [write_floats(packet.scales), _deflated(packed)]
    return b"".join([bytes([width << 1 | sparse]), *parts])


class Reader:
    """Reads a payload from its start, raising `MalformedPayload` where the bytes do not fit.

    Every length comes from the reader's own side, so no payload can make it allocate more.
    """

    def __init__(self, payload: bytes) -> None:
        self._stream = BytesIO(payload)

    def floats(self, count: int) -> NDArray[np.float32]:
        return np.frombuffer(self._bytes(count * _FLOAT.itemsize), _FLOAT)

    def tensors(self, shapes: Mapping[str, Shape]) -> dict[str, Tensor]:
        return {name: torch.tensor(self._array(shape)) for name, shape in shapes.items()}

    def packet(self, layout: Layout, agreed: Mask | None) -> Packet:
        width, sparse = divmod(self._bytes(1)[0], 2)
        if width not in (0, *_WIDTHS):
            raise MalformedPayload("unknown flags")
        kept, count = agreed, layout.size if agreed is None else int(np.count_nonzero(agreed))
        if sparse:
            chosen = np.unpackbits(self._inflated(ceil(count / 8)), count=count).view(bool)
            kept = Packet(layout, chosen, agreed).keep(chosen).kept
            count = int(np.count_nonzero(chosen))
        if not width:
            return Packet(layout, self.floats(count), kept)
        scales = self.floats(len(layout.shapes))
        levels = _unpack_levels(self._inflated(ceil(count * width / 8)), width)
        return Packet(layout, levels[:count], kept, scales)

    def finish(self) -> None:
        if self._stream.read(1):
            raise MalformedPayload("bytes after the end")

    def _bytes(self, size: int) -> bytes:
        if len(data := self._stream.read(size)) < size:
            raise MalformedPayload("too short")
        return data

    def _array(self, shape: Shape) -> NDArray[np.float32]:
        if len(shape) != 2:
            return self.floats(prod(shape)).reshape(shape)
        bitmap = np.frombuffer(self._bytes(ceil(shape[0] / 8)), np.uint8)
        filled = np.flatnonzero(np.unpackbits(bitmap, count=shape[0]))
        matrix = np.zeros(shape, np.float32)
        matrix[filled] = self.floats(len(filled) * shape[1]).reshape(len(filled), shape[1])
        return matrix

    def _inflated(self, size: int) -> NDArray[np.uint8]:
        inflater = zlib.decompressobj(wbits=-15)
        try:
            inflated = inflater.decompress(self._stream.read(), size + 1)
        except zlib.error as error:
            raise MalformedPayload(str(error)) from None
        if len(inflated) != size or not inflater.eof:
            raise MalformedPayload("a section has the wrong length")
        self._stream = BytesIO(inflater.unused_data)
        return np.frombuffer(inflated, np.uint8)


def _deflated(data: NDArray[np.uint8]) -> bytes:
    """Run lengths and a Huffman code. A search for repeats would cost time and gain nothing."""
    deflater = zlib.compressobj(wbits=-15, strategy=zlib.Z_RLE)
    return deflater.compress(data.tobytes()) + deflater.flush()


def _pack_levels(levels: NDArray[Any]) -> tuple[int, NDArray[np.uint8]]:
    """Narrow levels share a byte, since a Huffman code spends at least a bit on each byte."""
    levels = levels.astype(np.int32)
    codes = levels << 1 ^ levels >> 31  # 0, -1, 1, -2, ... become 0, 1, 2, 3, ...
    largest = codes.max(initial=0)
    if largest <= 2 and codes.all():
        return 1, np.packbits(levels > 0)
    if largest >> 16:
        raise ValueError("a packet's levels must fit in 16 bits")
    width = next(width for width in _WIDTHS[1:] if not largest >> width)
    if width == 16:
        return width, codes.astype("<u2").view(np.uint8).reshape(-1, 2).T
    share = 8 // width
    padded = np.append(codes.astype(np.uint8), np.zeros(-len(codes) % share, np.uint8))
    return width, np.bitwise_or.reduce([padded[at::share] << at * width for at in range(share)])


def _unpack_levels(packed: NDArray[np.uint8], width: int) -> NDArray[np.int32]:
    if width == 1:
        return np.unpackbits(packed).astype(np.int32) * 2 - 1
    if width == 16:
        codes = packed.reshape(2, -1).T.ravel().view("<u2").astype(np.int32)
    else:
        places = [packed >> shift & (1 << width) - 1 for shift in range(0, 8, width)]
        codes = np.stack(places, axis=1).ravel().astype(np.int32)
    return codes >> 1 ^ -(codes & 1)
