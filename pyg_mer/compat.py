"""Every private name of torch and PyG, and whatever differs between their releases."""

import inspect
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.modules import module as torch_module
from torch.utils._pytree import tree_map_only
from torch_geometric.data import Batch
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.models.basic_gnn import BasicGNN

Mode = TypeVar("Mode")

is_compiling = torch.compiler.is_compiling  # It also holds under torch.export.
has_storage = torch._C._has_storage  # The gradients of a vectorised Jacobian have none.
count_stored = Tensor._nnz
assume = torch._check
tensor_without_memory: Any = Tensor._make_wrapper_subclass
without_subclasses = torch._C.DisableTorchFunctionSubclass
map_instances = tree_map_only
# Older releases of torch.compile crash on the layers of `pyg_mer.nn`, but not on PyG's code.
COMPILES_LAYERS = torch.__version__ >= "2.11"
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


@torch.compiler.assume_constant_result  # Some releases of torch.compile would always answer yes.
def is_exporting() -> bool:
    """Whether a program is being recorded that should hold only torch's own operators."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


@torch.compiler.assume_constant_result  # The compiler's own answer is always no.
def is_leaving_torch() -> bool:
    """Whether the recorded program cannot call this package's operators either."""
    return torch.jit.is_tracing() or torch.onnx.is_in_onnx_export()


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autograd is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_watched() -> bool:
    """Whether a compiler, an exporter or a transform follows torch's operators.

    None of them can see what a compiled kernel does, or look up a cache by contents.
    """
    return is_compiling() or torch._C._is_tracing() or is_transformed()


def is_plain(tensor: Tensor) -> bool:
    """Whether a kernel can read the tensor's memory, which a traced or batched one lacks."""
    return type(tensor) in _PLAIN_TENSORS and has_storage(tensor)


def needs_gradient(*values: object) -> bool:
    """Whether autograd records what is done with any tensor among the values."""
    if torch.is_grad_enabled():
        for value in values:
            if isinstance(value, Tensor) and value.requires_grad:
                return True
    return False


def saves_through_hooks() -> bool:
    """Whether autograd hands what it saves to hooks, as in both runs of a checkpoint."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def may_run_again() -> bool:
    """Whether this may be either run of a checkpoint.

    The first run of a reentrant one is inside an `autograd.Function`, and the second is inside the
    backward pass.
    """
    in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return in_function or torch._C._current_graph_task_id() != -1 or saves_through_hooks()


def find_mode(kind: type[Mode]) -> Mode | None:
    """The active `TorchFunctionMode` of this class in this thread."""
    modes = torch.overrides._get_current_function_mode_stack()
    return next((mode for mode in modes if isinstance(mode, kind)), None)


def remove_mode(mode: object) -> None:
    """Ends a mode, even if others were entered after it."""
    top = torch._C._pop_torch_function_stack()
    if top is not mode:
        remove_mode(mode)
        resume_mode(top)


def pause_mode(module: str) -> object:
    """Ends the innermost mode if its class is from this module, and returns it."""
    count = 0 if is_compiling() else torch._C._len_torch_function_stack()
    if count and type(torch._C._get_function_stack_at(count - 1)).__module__ == module:
        return torch._C._pop_torch_function_stack()
    return None


def resume_mode(mode: object) -> None:
    torch._C._push_on_torch_function_stack(mode)


def remove_forward_hooks(module: torch.nn.Module, chosen: Callable[[object], bool]) -> None:
    """For hooks whose handles are gone, as after a copy."""
    for hooks in module._forward_pre_hooks, module._forward_hooks:
        for key in [key for key, hook in hooks.items() if chosen(hook)]:
            del hooks[key]
            module._forward_hooks_always_called.pop(key, None)


@contextmanager
def _outside_inference_mode() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad():  # The first would turn gradients on.
        yield


def trainable() -> AbstractContextManager[Any]:
    """For building what is kept: training could not use the tensors of inference mode later."""
    return _outside_inference_mode() if torch.is_inference_mode_enabled() else nullcontext()


def rounds_float32(device: torch.device) -> bool:
    """Whether the caller has let torch multiply float32 as TF32 or bfloat16."""
    backends: Any = torch.backends
    if not hasattr(backends.mkldnn, "matmul"):  # Before 2.9, torch has one setting for all devices.
        return torch.get_float32_matmul_precision() != "highest"
    library = backends.mkldnn if device.type == "cpu" else backends.cuda
    return library.matmul.fp32_precision not in ("none", "ieee")


@contextmanager
def start_method_left_open() -> Iterator[None]:
    """Numba and tqdm make a lock, after which `multiprocessing.set_start_method` would fail."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(chosen, force=True)


def stored_coordinates(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The indices and values of a COO matrix as they are, before any are merged."""
    return matrix._indices(), matrix._values()


def is_untouched(module: torch.nn.Module) -> bool:
    """Whether calling the module runs its class's `forward` and nothing else."""
    return not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_backward_pre_hooks
        or torch_module._global_backward_hooks
        or "forward" in module.__dict__
    )


class Rerouted(MessagePassing):
    """Lets a subclass of one of PyG's layers define `propagate`, and still reach PyG's own.

    PyG generates a `propagate` from the source of each layer, and writes it over the one in the
    layer's class. Explainers swap it for the general one on the instance.
    """

    plain_class: Any = None  # PyG's layer that the class derives from, if any

    def __init_subclass__(cls) -> None:
        cls._orig_propagate = cls._jinja_propagate = cls.propagate
        cls._generated_propagate = MessagePassing.propagate  # until PyG has one for this class
        for base in cls.__bases__:
            if issubclass(base, MessagePassing) and not issubclass(base, Rerouted):
                cls.plain_class = base

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        plain = self.plain_class
        if plain in type(self).__bases__:
            self.inspector._cls = plain
            twin = object.__new__(plain)
            twin.__dict__.update(self.__dict__)
            twin._set_jittable_templates(raise_on_error)
        elif plain is not None:
            # PyG finds the source of a user's bases by their names, which ours share with its own.
            self.inspector._source_dict[plain.__name__] = inspect.getsource(plain)
            super()._set_jittable_templates(raise_on_error)
            kind: Any = type(self)
            if vars(kind).get("propagate", self).__module__.endswith("_propagate"):
                kind._generated_propagate = kind.propagate
                del kind.propagate
                kind._orig_propagate = kind._jinja_propagate = kind.propagate

    def propagate(self, edge_index: Any, size: Any = None, **arguments: Any) -> Tensor:
        kind: Any = type(self)
        if self.plain_class is None or self.explain or self.decomposed_layers > 1:
            return MessagePassing.propagate(self, edge_index, size=size, **arguments)
        is_ours = self.plain_class in kind.__bases__
        run = self.plain_class.propagate if is_ours else kind._generated_propagate
        return run(self, edge_index, size=size, **arguments)


def is_pygs_choice(method: Callable[..., Any]) -> bool:
    """Whether a layer's `propagate` or `edge_updater` is a stock one, generated or general."""
    function = getattr(method, "__func__", method)
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", "")
    stock = module.startswith(("pyg_mer.", "torch_geometric.")) or module.endswith(f"_{name}")
    return stock and not hasattr(function, "__wrapped__")


def change_class(layer: MessagePassing, kind: type) -> None:
    """Also drops a `propagate` that PyG left on the instance for the old class."""
    own = layer.__dict__
    if (
        "propagate" in own
        and is_pygs_choice(own["propagate"])
        and own["propagate"].__self__ is layer
    ):
        del own["propagate"]
    layer.__class__ = kind
    if not isinstance(layer, Rerouted) and (layer.explain or layer.decomposed_layers > 1):
        own["propagate"] = layer._orig_propagate


def cached_graph(
    layer: MessagePassing, edge_index: Any, normalise: Callable[[], tuple[Any, Any]]
) -> tuple[Any, Any]:
    """The edges and weights that a layer with `cached=True` keeps, where PyG's code finds them."""
    if isinstance(edge_index, Tensor):
        layer._cached_edge_index = layer._cached_edge_index or normalise()
        return layer._cached_edge_index
    if layer._cached_adj_t is None:
        layer._cached_adj_t = normalise()[0]
    return layer._cached_adj_t, None


def returns_weights_for_false(plain_class: Any) -> bool:
    """Some of PyG's layers and releases return their attention for any boolean."""
    return "isinstance(return_attention_weights" in inspect.getsource(plain_class)


def has_message_hooks(layer: MessagePassing) -> bool:
    """Whether a hook needs `propagate` to run, with a message for every edge."""
    return bool(
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._edge_update_forward_pre_hooks
        or layer._edge_update_forward_hooks
    )


def has_fused_hooks(layer: MessagePassing) -> bool:
    return bool(
        layer._message_and_aggregate_forward_pre_hooks or layer._message_and_aggregate_forward_hooks
    )


def run_fused(layer: MessagePassing, matrix: Any, **arguments: Any) -> Tensor:
    """`message_and_aggregate` between its hooks, as `propagate` calls it."""
    for hook in layer._message_and_aggregate_forward_pre_hooks.values():
        matrix, arguments = hook(layer, (matrix, arguments)) or (matrix, arguments)
    out = layer.message_and_aggregate(matrix, **arguments)
    for hook in layer._message_and_aggregate_forward_hooks.values():
        replaced = hook(layer, (matrix, arguments), out)
        out = out if replaced is None else replaced
    return out


def check_edge_mask(layer: MessagePassing, num_edges: int) -> None:
    mask: Tensor | None = layer._edge_mask
    if mask is None:
        raise ValueError("'explain' is set but there is no edge mask. Use PyG's Explainer.")
    if len(mask) != num_edges:
        raise ValueError(
            f"The explainer's edge mask has {len(mask)} entries, but the layer got {num_edges} "
            "edges. Change the edges before calling the explainer, and not inside the model."
        )


def edge_mask(layer: MessagePassing) -> Tensor:
    """The factor that an explainer has set for each of the caller's edges."""
    return layer._edge_mask.sigmoid() if layer._apply_sigmoid else layer._edge_mask


def is_building_output_layer(model: BasicGNN) -> bool:
    return getattr(model, "_is_conv_to_out", False)


def counts_its_edges(batch: Batch, store: EdgeStorage, keys: list[str]) -> bool:
    """Whether a batch still knows which graph each row of these edge attributes came from."""
    slices = batch._slice_dict.get(store._key, batch._slice_dict)
    return all(key in slices and slices["edge_index"][-1] == store.num_edges for key in keys)
