"""Recording the operations of one run's forward and backward pass, as PyTorch itself runs them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, functionalize
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from trimsgd import draws
from trimsgd.errors import Replan
from trimsgd.memory import is_out_of_memory
from trimsgd.spec import Form, Run
from trimsgd.train import frozen, pieces
from trimsgd.train.learner import Batch, outputs_of, training_loss, trimmed_mean

_UNSEEN: dict[Any, str] = {
    Tensor.data.__get__: ".data",  # type: ignore[attr-defined]
    Tensor.data.__set__: ".data",  # type: ignore[attr-defined]
    Tensor.grad.__get__: ".grad",  # type: ignore[union-attr]
    Tensor.register_hook: "register_hook",
    Tensor.numpy: "numpy",
    Tensor.tolist: "tolist",
    Tensor.__repr__: "print",
}
"""What has effects that a trace would leave out."""

_NORMS = [getattr(nn.functional, f"{kind}_norm") for kind in ("layer", "group", "batch", "instance")]


class Passes(nn.Module):
    """A run's module with its loss. Both passes lie within one call, so that all of them see the same
    stand-ins for the parameters."""

    def __init__(self, run: Run, form: Form, device: torch.device) -> None:
        super().__init__()
        self.module = pieces.module_of(run, form).to(device)
        self.loss = partial(training_loss(run, form, smoothed=False))  # a loss that is a module stays apart
        self.form, self.precision = form, run.precision

    def forward(self, x: Tensor, batch: Batch | None = None, smoothing: Tensor | None = None) -> Any:
        """The outputs or, for a `batch`, the gradients, the examples' losses and their shares."""

        def loss(outputs: Any, targets: Tensor) -> Tensor:
            if smoothing is None:
                return self.loss(outputs, targets)
            return self.loss(outputs, targets).lerp(self.loss(outputs, targets, smoothing=1.0), smoothing)

        with _Guard():
            outputs = outputs_of(self.module, x.clone(), self.form, self.precision)
            if batch is None:
                return outputs
            total, losses, shares = trimmed_mean(loss, outputs, batch)
        gradients = torch.autograd.grad(total, list(self.parameters()), allow_unused=True)
        if any(gradient is None or gradient.is_sparse for gradient in gradients):
            raise frozen.obstacle("a parameter has no gradient, or a sparse one")
        return *gradients, losses, shares


class _Guard(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _UNSEEN:
            raise frozen.obstacle(f"its code uses `{_UNSEEN[function]}` in the forward pass")
        if function in _NORMS and args[0].dtype == torch.bfloat16:
            # With float32 weights, a trace and `vmap` would get the precision of their results wrong.
            return function(args[0].float(), *args[1:], **(kwargs or {})).bfloat16()
        return function(*args, **(kwargs or {}))


def training(passes: Passes, examples: Sequence[Any]) -> GraphModule:
    """The graph from (parameters, buffers, x, targets, window, mix, smoothing) to the gradients, the losses
    and their shares. `examples` has one of each, and the last two are lists of one tensor or none."""

    def arguments(x: Tensor, targets: Tensor, window: Tensor, mix: list, smoothing: list) -> tuple:
        return x, Batch(x, targets, window, mix[0] if mix else None), *smoothing

    return _trace(passes.train(), arguments, examples)


def evaluation(passes: Passes, examples: Sequence[Any]) -> GraphModule:
    """The graph from (parameters, buffers, x) to the outputs."""
    return _trace(passes.eval(), lambda x: (x,), examples)


def _trace(passes: Passes, arguments: Callable[..., tuple], examples: Sequence[Any]) -> GraphModule:
    frozen.check_parts(passes)
    if any(vars(p) for p in passes.parameters()):
        raise frozen.obstacle("a parameter has attributes of your own")
    names = [name for name, _ in (*passes.named_parameters(), *passes.named_buffers())]

    def step(parameters: list[Tensor], buffers: list[Tensor], *rest: Any) -> Any:
        leaves = [p.detach().requires_grad_() for p in parameters]
        versions = [leaf._version for leaf in leaves]
        given = dict(zip(names, [*leaves, *buffers], strict=True))
        held = dict(given)  # `functional_call` writes into this what the module has assigned
        result = functional_call(passes, held, arguments(*rest))
        if any(held[name] is not given[name] for name in names) or [p._version for p in leaves] != versions:
            raise frozen.obstacle("its model changes a parameter, or assigns to a buffer")
        return result

    try:
        with frozen.stateless(passes), torch.set_grad_enabled(passes.training):
            with draws.aside():
                step(*examples)  # a cache of the user's must be filled with real tensors, not with stand-ins
            graph = recorded(step, examples)
        _check_constants(graph, passes)
        with torch.no_grad():
            return recorded(functionalize(graph, remove="mutations"), examples)
    except Replan:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        depends = "DataDependent" in type(error).__name__ or "DynamicOutputShape" in type(error).__name__
        reason = (
            "branches on its tensors' values" if depends else f"cannot be traced ({type(error).__name__})"
        )
        raise frozen.obstacle(f"its code {reason}") from error


def _check_constants(graph: GraphModule, passes: Passes) -> None:
    """A weight that the module reaches other than as its attribute, as through a list, gets no stand-in."""
    own = {tensor.untyped_storage().data_ptr() for tensor in (*passes.parameters(), *passes.buffers())}
    for node in graph.graph.find_nodes(op="get_attr"):
        constant = getattr(graph, node.target)
        if type(constant) not in (Tensor, nn.Parameter) or constant.untyped_storage().data_ptr() in own:
            raise frozen.obstacle("its model holds a weight or a result outside its parameters and buffers")


def recorded(function: Callable[..., Any], examples: Sequence[Any]) -> GraphModule:
    """The function's operations on tensors like these. Nothing is computed, so no value can steer them."""
    from torch._subclasses.fake_tensor import FakeTensorMode  # these take a second to import
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._pytree import tree_map

    mode = FakeTensorMode(allow_non_fake_inputs=True)
    fakes = tree_map(mode.from_tensor, list(examples))
    with mode:
        return make_fx(lambda *given: function(*given))(*fakes)
