"""What `fit` can be given: one graph, or graphs that can be read several times."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import distributed
from torch.utils.data import DistributedSampler, RandomSampler, WeightedRandomSampler
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import PrefetchLoader
from tqdm.auto import tqdm

from pyg_mer.embedding.graph import InputGraph, Matrix, Vector, read_input, way_to_data
from pyg_mer.embedding.passes import Passes, gathered
from pyg_mer.embedding.pooling import pooled
from pyg_mer.embedding.tables import Schema
from pyg_mer.frames import is_pandas


def single(graph: InputGraph) -> Passes[InputGraph]:
    """It encodes the graph's table, if that is still to be done."""
    graphs = Passes(
        lambda: [graph], graph.x.shape[1], graph.dtype, graph.x.device, schema=graph.schema
    )
    return graphs if graph.table is None else _encoded(graphs)


def _encoded(tables: Passes[InputGraph]) -> Passes[InputGraph]:
    schema = Schema.learn(tables)
    return replace(
        tables.map(lambda graph: graph.encode(schema)), width=schema.width, schema=schema
    )


def read_source(
    source: Any,
    edge_index: Matrix | None,
    edge_weight: Vector | None,
    num_nodes: int | None,
    stream_device: torch.device,
    group: "distributed.ProcessGroup | None",
    bar: tqdm,
) -> Passes[InputGraph]:
    tensors = edge_index is not None or edge_weight is not None
    is_one = isinstance(source, Data | Matrix | None) or is_pandas(source, "DataFrame", "Series")
    if tensors or is_one or way_to_data(source):
        graph = read_input(source, edge_index, edge_weight, num_nodes)
        width, dtype = _common_attributes(graph, group)
        graphs = Passes(lambda: [graph], width or 0, dtype, graph.x.device, False, group, bar)
        return _encoded(graphs) if width is None else graphs
    _check_stream(source, num_nodes)
    width, dtype = _common_attributes(next((_read_item(d, None) for d in source), None), group)

    def read() -> Iterator[InputGraph]:
        for data in source:
            graph = _read_item(data, stream_device)
            if (graph.table is None) == (width is None):
                raise TypeError("Only some graphs have a DataFrame as 'x'. Give one to all.")
            if width is not None:
                graph.check_width(width, "the first graph has")
            yield graph

    stream = Passes(read, width or 0, dtype, stream_device, True, group, bar)
    stream = _encoded(stream) if width is None else stream
    return replace(stream, items=lambda: pooled(stream.items(), stream.width))


def _check_yields_each_graph_once(loader: Any) -> None:
    loader = loader.loader if isinstance(loader, PrefetchLoader) else loader
    batches = getattr(loader, "batch_sampler", None)
    batches = loader if batches is None else batches
    if getattr(batches, "drop_last", False):
        raise ValueError(
            "The loader has drop_last=True, but every pass needs all graphs. Turn it off."
        )
    sampler = getattr(batches, "sampler", None)
    if isinstance(sampler, DistributedSampler) and sampler.total_size != len(sampler.dataset):  # type: ignore[arg-type]
        raise ValueError(
            "The loader's DistributedSampler repeats or drops graphs to give each rank as many. "
            "Leave it out, and give each rank's loader torch.utils.data.Subset(dataset, "
            "range(rank, len(dataset), world_size))."
        )
    if isinstance(sampler, RandomSampler | WeightedRandomSampler):
        graphs = sampler.data_source if isinstance(sampler, RandomSampler) else sampler.weights
        if sampler.replacement or len(sampler) != len(graphs):
            raise ValueError(
                "The loader's sampler draws other graphs each time, but every pass needs the same "
                "ones. Pass a loader without it."
            )


def _check_stream(source: Any, num_nodes: int | None) -> None:
    if not isinstance(source, Iterable | Dataset) or isinstance(source, Iterator):
        raise TypeError(
            f"Without 'edge_index', 'x' must be graphs that can be read several times, but is "
            f"a {type(source).__name__}. Pass a list, a PyG data set or a DataLoader."
        )
    _check_yields_each_graph_once(source)
    if num_nodes is not None:
        raise ValueError("'num_nodes' is for a single graph. Leave it out with several.")


def _read_item(data: object, device: torch.device | None) -> InputGraph:
    if not isinstance(data, Data):
        way_out = way_to_data(data) or "Pass a list of them, or for one graph 'x' and 'edge_index'."
        raise TypeError(
            f"'x' must yield PyG Data objects, but yields a {type(data).__name__}. {way_out} "
            "Edges come second, after None as 'x' if there are no attributes."
        )
    return read_input(data, device=device)


def _common_attributes(
    first: InputGraph | None, group: "distributed.ProcessGroup | None"
) -> tuple[int | None, torch.dtype]:
    """The width, which is None for a table, and the dtype of the first graph of any rank."""
    own = None
    if first is not None:
        own = first.x.shape[1] if first.table is None else None, first.dtype
    kinds = [each for each in gathered(own, group) if each is not None]
    if not kinds:
        raise ValueError("'x' holds no graphs. Pass at least one.")
    widths = ["named" if width is None else width for width, _ in kinds]
    if len(set(widths)) > 1:
        raise ValueError(
            f"'x' has {widths} columns on the ranks. Give every graph the same attributes."
        )
    return kinds[0]
