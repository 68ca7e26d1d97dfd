"""Any `torch.nn.Module` as a network. It trains one model at a time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from testbed.errors import InputError
from testbed.models.layout import Layout
from testbed.models.network import Network, Output, Stack, seeded

_TRIAL_ROWS = 32
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class ModuleNetwork(Network):
    """The vector holds every floating-point parameter and buffer. Integer counters stay out."""

    stackable = False

    def __init__(self, build: Callable[[int, int], nn.Module], inputs: int, classes: int) -> None:
        self._build, self._sizes = build, (inputs, classes)
        module = self._module(seed=0)
        self._classifier = _classifier_of(module, inputs, classes)
        tensors, head = _tensors_of(module), module.get_submodule(self._classifier)

        def place(name: str) -> tuple[bool, bool, bool]:
            tensor = tensors[name]
            return tensor is head.bias, tensor is head.weight, tensor.requires_grad

        # A constant such as an attention mask may be infinite, which no update can be added to.
        self._names = sorted((n for n in tensors if tensors[n].isfinite().all()), key=place)
        norms = (m for m in module.modules() if isinstance(m, _BATCH_NORMS))
        of_norms = {tensor for norm in norms for tensor in (*norm.parameters(), *norm.buffers())}
        self.layout = Layout(
            shapes=tuple(tuple(tensors[name].shape) for name in self._names),
            buffers=sum(not tensors[name].requires_grad for name in self._names),
            norms=tuple(at for at, name in enumerate(self._names) if tensors[name] in of_norms),
        )

    def initial_weights(self, rng: np.random.Generator) -> Tensor:
        return _flat(self._module(int(rng.integers(2**63))), self._names)

    def stack(self, weights: Tensor, training: bool) -> Stack:
        (vector,) = weights
        module = self.loaded(vector).to(weights.device).train(training)
        return _StackOfOne(module, module.get_submodule(self._classifier), self._names)

    @torch.no_grad()
    def loaded(self, weights: Tensor) -> nn.Module:
        """Built afresh, so that nothing that a module keeps can pass from one run to another."""
        module = self._module(seed=0)
        tensors = _tensors_of(module)
        for name, values in zip(self._names, self.layout.split(weights), strict=True):
            tensors[name].copy_(values)
        return module

    def _module(self, seed: int) -> nn.Module:
        with seeded(seed):
            module = self._build(*self._sizes)
            if not isinstance(module, nn.Module):
                raise InputError(f"`build` must return an nn.Module, not {type(module).__name__}.")
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module.eval()(torch.zeros(2, self._sizes[0]))
        return module


class _StackOfOne(Stack):
    def __init__(self, module: nn.Module, classifier: nn.Module, names: list[str]) -> None:
        self._module, self._names, self._learns = module, names, False
        self._norms = [m for m in module.modules() if isinstance(m, _BATCH_NORMS) and m.training]
        trained = {n: t for n, t in module.named_parameters() if t.requires_grad}
        self._trained: list[Tensor] = list(trained.values())
        self._order = [list(trained).index(name) for name in names if name in trained]
        self._features: list[Tensor] = []
        note = self._features.append
        classifier.register_forward_pre_hook(lambda _, arguments: note(arguments[0]))

    def set_step_count(self, step_count: int) -> None:
        for norm in self._norms:  # with `momentum=None`, a count of 0 discards the statistics
            if norm.num_batches_tracked is not None:
                norm.num_batches_tracked.fill_(step_count)

    def narrow(self, depth: int) -> list[Tensor]:
        self._learns = True
        return self._trained

    def __call__(self, inputs: Tensor) -> Output:
        (rows,) = inputs
        for norm in self._norms:  # one row has no variance, so it takes the running statistics
            norm.training = len(rows) > 1
        self._features.clear()
        with torch.set_grad_enabled(self._learns):
            logits = compute_logits(self._module, rows)
            features = self._features[-1][: len(rows)]
            self._output = Output(features.T.unsqueeze(0), logits.T.unsqueeze(0))
        return self._output

    def backward(
        self, logits: Tensor, features: Tensor | None, sums: Sequence[Tensor], keep: float
    ) -> None:
        ends, upstream = [self._output.logits], [logits]
        if features is not None and self._output.features.requires_grad:
            ends, upstream = [*ends, self._output.features], [*upstream, features]
        found = torch.autograd.grad(ends, self._trained, upstream, materialize_grads=True)
        for total, gradient in zip(sums, found, strict=True):
            torch.add(gradient.to_dense(), total, alpha=keep, out=total)

    def layers(self, place: int) -> list[Tensor]:
        return list(map(_tensors_of(self._module).__getitem__, self._names))

    def parts(self, tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        return [[tensors[position] for position in self._order]]

    def weights(self) -> Tensor:
        return _flat(self._module, self._names).unsqueeze(0)


def compute_logits(module: nn.Module, rows: Tensor) -> Tensor:
    """Call `module`. A lone row is doubled for a BatchNorm layer that has no running statistics."""
    norms = (layer for layer in module.modules() if isinstance(layer, _BATCH_NORMS))
    is_doubled = len(rows) == 1 and not all(norm.track_running_stats for norm in norms)
    logits: Tensor = module(rows.repeat(2, 1))[:1] if is_doubled else module(rows)
    return logits


def get_state_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the tensors of `state_dict`, which also holds whatever `get_extra_state` returns."""
    state = module.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    saved = module.state_dict()
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor for name, tensor in named if tensor.is_floating_point() and name in saved}


def _flat(module: nn.Module, names: list[str]) -> Tensor:
    tensors = _tensors_of(module)
    return torch.cat([tensors[name].detach().flatten() for name in names])


@torch.no_grad()
def _classifier_of(module: nn.Module, inputs: int, classes: int) -> str:
    """The name of the layer that gives the logits, found by a trial pass."""
    outputs: dict[nn.Module, Tensor] = {}
    for layer in module.modules():
        parameters = [parameter.requires_grad for parameter in layer.parameters(recurse=False)]
        if isinstance(layer, nn.Linear) and parameters == [True, True]:
            layer.register_forward_hook(lambda at, _, output: outputs.update({at: output.clone()}))
    with seeded(0):
        logits = module.eval()(torch.randn(_TRIAL_ROWS, inputs))
    fits = isinstance(logits, Tensor) and logits.shape == (_TRIAL_ROWS, classes)
    layers = [(name, outputs[layer]) for name, layer in module.named_modules() if layer in outputs]
    if not (found := [name for name, output in layers if fits and torch.equal(output, logits)]):
        raise InputError(
            f"the module must map (rows, {inputs}) to (rows, {classes}) logits that come straight "
            "from a trainable nn.Linear with a bias. Put no softmax after it."
        )
    return str(found[0])
