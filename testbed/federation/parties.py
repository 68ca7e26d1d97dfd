"""What one party knows in one round, and how much of it each stage is handed."""

from collections import defaultdict
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import Tensor

from testbed.plugins.context import Context, Memory
from testbed.plugins.defense import Defense
from testbed.plugins.pipeline import Memories
from testbed.scenario.runs import Trial

_NOTHING = torch.empty(0)


@dataclass(frozen=True)
class Party:
    trial: Trial
    round: int
    client: int | None
    """Whose traffic is at hand, if anyone's."""
    memories: Memories = field(default_factory=lambda: defaultdict(dict))
    broadcasts: dict[str, Tensor] = field(default_factory=dict)

    def context(self, stage: Defense, method: str = "") -> Context:
        """Each `method` of a stage gets random numbers of its own."""
        world = self.trial.world
        return Context(
            round=self.round,
            rounds=world.training.rounds,
            schema=world.data.schema,
            layout=self.trial.layout,
            memory=self.memories[stage.name],
            broadcast=self.broadcasts.get(stage.name, _NOTHING),
            _seed=world.seed,
            _stage=stage.name,
            _client=self.client,
            _method=method,
        )


def lay_out_afresh(memory: Memory, storages: set[int]) -> None:
    """As a checkpoint would bring it back: no tensor shares another's storage, or lies askew in
    its own, since a product's rounding depends on that."""
    for name, value in memory.items():
        if isinstance(value, dict):
            lay_out_afresh(value, storages)
        elif isinstance(value, Tensor):
            storage = value.untyped_storage().data_ptr()
            if storage in storages or value.data_ptr() % 64 or not value.is_contiguous():
                memory[name] = value.clone(memory_format=torch.contiguous_format)
            else:
                storages.add(storage)


def pack_memories(memories: Memories) -> bytes:
    tensors = {}
    for stage, memory in memories.items():
        for name, value in memory.items():
            if not isinstance(name, str) or not isinstance(value, Tensor):
                raise TypeError(f"{stage} must keep tensors, by name, in its memory: see {name!r}")
            tensors[f"{stage}\n{name}"] = value.detach().contiguous().clone()
    return safetensors.torch.save(tensors) if tensors else b""


def unpack_memories(packed: bytes) -> Memories:
    memories: Memories = defaultdict(dict)
    for key, tensor in sorted(safetensors.torch.load(packed).items() if packed else ()):
        stage, _, name = key.partition("\n")
        memories[stage][name] = tensor.clone()  # a copy is aligned, and so rounds, as the original
    return memories
