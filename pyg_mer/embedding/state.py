"""The fitted state of a model: saved with its settings, and replaced whole or not at all."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from pyg_mer.checks import check_is_tensor, check_same_device
from pyg_mer.compat import trainable
from pyg_mer.embedding.attributes import new_rows
from pyg_mer.embedding.graph import Fitted
from pyg_mer.embedding.tables import Schema
from pyg_mer.embedding.units import ColumnUnits
from pyg_mer.limits import check_fits_memory

RECORD = "_extra_state"
Part = TypeVar("Part", bound=tuple)


class FittedModule(torch.nn.Module):
    """A module whose own buffers are what `fit` found. Their names and shapes may vary."""

    SIZES: ClassVar[tuple[str, ...]]  # A saved state must agree on these arguments,
    SETTINGS: ClassVar[tuple[str, ...]]  # and brings its own values of these.
    embedding_dim: int
    fitted: Tensor
    edge_unit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fitted", torch.tensor(False))
        self.register_buffer("edge_unit", torch.tensor(1.0, dtype=torch.float64))

    def _check_fitted(self) -> None:
        if not self.fitted:
            raise ValueError("The model is not fitted. Call fit, or load a fitted state_dict.")

    def _fitted_on(self) -> Fitted:
        return (Schema.from_tensor(self._buffers.get("table")) or "array") if self.fitted else None

    def _check_rows_fit(self, num_nodes: int, row_bytes: int, device: torch.device) -> None:
        cause = f"'embedding_dim' is {self.embedding_dim} for {num_nodes} nodes"
        way_out = "Lower it, or number the nodes consecutively. 'out' may be a mapped file."
        check_fits_memory(num_nodes * row_bytes, device, cause, way_out)

    def _output(
        self,
        out: Tensor | np.ndarray | None,
        num_nodes: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> Tensor:
        """The caller's `out`, checked, or a new tensor, which takes memory once it is written."""
        shape = (num_nodes, self.embedding_dim)
        if out is None:
            self._check_rows_fit(num_nodes, self.embedding_dim * dtype.itemsize, device)
            return new_rows(shape, dtype, device)
        if isinstance(out, np.ndarray):
            if not out.flags.writeable:
                raise ValueError("'out' is read-only. Open a mapped file with mode='w+' or 'r+'.")
            out = torch.from_numpy(out)
        check_is_tensor("out", out)
        check_same_device("out", out.device, "edge_index", device)
        if out.shape != shape or out.layout != torch.strided or not out.is_floating_point():
            raise ValueError(
                f"'out' must be a dense floating-point tensor of shape {list(shape)}, but is "
                f"{out.dtype} of shape {list(out.shape)}. Make one like that, or leave it out."
            )
        return out

    def _state(self) -> dict[str, Tensor]:
        return dict(self.named_buffers(recurse=False, remove_duplicate=False))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Units could overflow in half precision, so the buffers move but keep their dtype."""
        exact = self._state()
        super()._apply(fn, recurse)
        for name, buffer in self._state().items():
            if buffer.dtype != exact[name].dtype:
                self._buffers[name] = exact[name].to(buffer.device)
        return self

    def get_extra_state(self) -> Tensor:
        return self._record({name: buffer.shape for name, buffer in self._state().items()})

    def _record(self, buffers: Mapping[str, tuple[int, ...]], **changed: object) -> Tensor:
        """JSON in a tensor, since tools that handle a `state_dict` expect only tensors."""
        settings = {name: getattr(self, name) for name in (*self.SIZES, *self.SETTINGS)} | changed
        text = json.dumps(settings | {"buffers": buffers}, default=lambda number: number.item())
        return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        record = _read_record(state)
        for name in self.SETTINGS:
            setattr(self, name, record[name])

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Tensor]:
        """What to add to a state of version 0.1.0, which had no record, to keep its output."""
        raise NotImplementedError

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        if state:
            if RECORD not in state:
                state |= {"edge_unit": torch.ones_like(self.edge_unit)} | self._upgraded(state)
                state_dict.update({prefix + name: value for name, value in state.items()})
            record, device = _read_record(state[RECORD]), self.fitted.device
            # torch would copy what fits before it complains about the rest.
            self._check_loadable(state, record)
            self._resize_parameters(state)
            with trainable():
                self._buffers = {
                    n: torch.empty_like(state[n], device=device) for n in record["buffers"]
                }
        super()._load_from_state_dict(state_dict, prefix, *rest)
        if "column_weight" in self._buffers:
            # The steps that an earlier release did not have stay off, so that it keeps its output.
            with trainable():
                plain = ColumnUnits.plain(*map(self.get_buffer, ("column_weight", "is_word")))
            self._buffers |= plain._asdict() | self._buffers

    def _resize_parameters(self, state: dict[str, Any]) -> None:
        """Gives the parameters the shapes of `_varying_shapes`."""

    def _varying_shapes(self, buffers: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
        """The shapes of the parameters that depend on a fit, from those of its buffers."""
        return {}

    def _check_loadable(self, state: dict[str, Any], record: dict[str, Any]) -> None:
        faults = [
            f"'{name}' is {getattr(self, name)} but the state was saved with {record.get(name)}"
            for name in self.SIZES
            if record.get(name) != getattr(self, name)
        ]
        own = self.state_dict(keep_vars=True)
        expected: dict[str, Any] = {
            name: _shape(value) for name, value in own.items() if name not in self._buffers
        }
        expected |= record["buffers"] | {RECORD: None} | self._varying_shapes(record["buffers"])
        faults += [f"'{name}' is missing" for name in expected if name not in state]
        for name, value in state.items():
            if name not in expected:
                faults.append(f"'{name}' is unexpected")
            elif expected[name] is not None and _shape(value) != list(expected[name]):
                faults.append(f"'{name}' has shape {_shape(value)} in place of {expected[name]}")
        if faults:
            raise RuntimeError(
                f"The state does not fit this {type(self).__name__}, and nothing was loaded: "
                f"{'; '.join(faults)}. Make the model with the arguments of the saved one."
            )


def part_of(state: Mapping[str, Tensor], kind: type[Part], device: torch.device) -> Part:
    """The tensors that the fields of a named tuple name."""
    names: tuple[str, ...] = kind._fields  # type: ignore[attr-defined]
    return kind(*(state[name].to(device) for name in names))


def _read_record(record: Tensor) -> dict[str, Any]:
    return json.loads(bytes(record.byte().tolist()))


def _shape(value: object) -> list[int] | None:
    return list(value.shape) if isinstance(value, Tensor) and not is_lazy(value) else None
