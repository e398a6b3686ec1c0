"""The data set transform that precomputes walk weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.transforms import BaseTransform

from pyg_mer.pyg import can_be_taken_apart, edge_attributes
from pyg_mer.serw import options
from pyg_mer.serw.norm import serw_norm


@functional_transform("serw")
class SERWTransform(BaseTransform):
    """Stores the weights of `serw_norm` in a graph as `edge_serw`, and appends missing loops.

    Apply it after every transform that changes edges. It reads `edge_weight` if there is one,
    and pads every edge attribute for the new loops. In a `HeteroData` it handles each relation
    within one node type. The other arguments are those of `serw_norm`.

    Args:
        attr_name: The name of the stored weights. It must contain "edge".
        fill_value: What new loops get in edge attributes: one number, or one for each name.
            Floating-point attributes get 1 by default, and others need a value. Loops always get
            1 in `edge_weight`.

    Example:
        >>> data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), num_nodes=3)
        >>> SERWTransform(heads=4)(data)
        Data(edge_index=[2, 5], num_nodes=3, edge_serw=[5, 4])
    """

    def __init__(
        self,
        heads: int | None = None,
        variant: str = "rw",
        add_self_loops: bool = True,
        attr_name: str = "edge_serw",
        *,
        flow: str = "source_to_target",
        walk_lengths: Sequence[float] | None = None,
        fill_value: float | Mapping[str, Any] | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        options.check_walk(variant, flow)
        if "edge" not in attr_name or "index" in attr_name or attr_name == "edge_weight":
            raise ValueError(
                f"'attr_name' is {attr_name!r}, but PyG needs a name with 'edge' and without "
                "'index' to treat it as an edge attribute, and 'edge_weight' is the input. "
                "Use a name such as 'edge_serw'."
            )
        self.walk_lengths = options.read_lengths(heads, walk_lengths, variant)
        self.heads = len(self.walk_lengths)
        self.variant = variant
        self.add_self_loops = add_self_loops
        self.attr_name = attr_name
        self.flow = flow
        self.fill_value = fill_value
        self.dtype = dtype

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        if isinstance(data, Batch):
            return self._transform_batch(data)
        for store in data.edge_stores:
            if "e_id" in store and any("n_id" in nodes for nodes in data.node_stores):
                raise ValueError(
                    "This graph has 'n_id' and 'e_id', so it is a sampled batch, whose weights "
                    "would differ from the full graph's. Transform the full graph, then sample."
                )
            if "edge_index" not in store:
                raise ValueError(
                    "The graph has no 'edge_index'. Apply SERWTransform first, and then "
                    f"ToSparseTensor(attr={self.attr_name!r})."
                )
            if not store.is_bipartite():
                self._transform_store(store)
        return data

    def _transform_batch(self, batch: Batch) -> Batch:
        """Loops go to the end of each graph, so that the batch can still be taken apart."""
        for store in batch.edge_stores:
            if not can_be_taken_apart(batch, store):
                raise ValueError(
                    "The batch's edges or edge attributes were changed after batching, so it "
                    "cannot be taken apart. Transform each graph first, or call serw_norm."
                )
        followed = [key[:-6] for key in batch.keys() if key.endswith("_batch")]  # noqa: SIM118
        out = Batch.from_data_list([self(data) for data in batch.to_data_list()], followed)
        for old, new in zip(batch.stores, out.stores, strict=True):
            new.update({key: old[key] for key in old if key not in new})
        return out

    def _transform_store(self, store: EdgeStorage) -> None:
        edge_index, edge_serw = serw_norm(
            store.edge_index,
            store.get("edge_weight"),
            store.size(0),
            walk_lengths=self.walk_lengths,
            variant=self.variant,
            add_self_loops=self.add_self_loops,
            flow=self.flow,
            dtype=self.dtype,
        )
        if num_loops := edge_index.size(1) - store.edge_index.size(1):
            for key in edge_attributes(store):
                if key != self.attr_name:
                    store[key] = self._pad(key, store[key], num_loops)
            store.edge_index = edge_index
        store[self.attr_name] = edge_serw

    def _pad(self, key: str, values: Any, count: int) -> Any:
        fill = self.fill_value.get(key) if isinstance(self.fill_value, Mapping) else self.fill_value
        if isinstance(values, np.ndarray):
            floating = values.dtype.kind == "f"
        else:
            floating = isinstance(values, Tensor) and values.is_floating_point()
        if key == "edge_weight" or (fill is None and floating):
            fill = 1
        if fill is None:
            raise ValueError(
                f"New self-loops need a value of '{key}', and none is right for every graph. "
                f"Pass fill_value={{{key!r}: ...}}."
            )
        if isinstance(values, Tensor):
            return torch.cat([values, values.new_full((count, *values.shape[1:]), fill)])
        if isinstance(values, np.ndarray):
            return np.concatenate([values, np.full((count, *values.shape[1:]), fill, values.dtype)])
        return [*values, *[fill] * count]

    def __repr__(self) -> str:
        # PyG compares this text to tell whether a processed data set is stale.
        listed = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({listed})"
