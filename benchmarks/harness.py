"""What every benchmark shares: options, data sets, timing, resumable results and tables."""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch_geometric import datasets
from torch_geometric.data import Data, Dataset
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

from benchmarks.store import Results as Results

LOADERS: dict[str, Callable[[Path], Dataset]] = {
    "Cora": lambda root: datasets.Planetoid(root / "Planetoid", "Cora"),
    "CiteSeer": lambda root: datasets.Planetoid(root / "Planetoid", "CiteSeer"),
    "PubMed": lambda root: datasets.Planetoid(root / "Planetoid", "PubMed"),
    "Wiki": lambda root: datasets.AttributedGraphDataset(root / "AttributedGraph", "Wiki"),
    "BlogCatalog": lambda root: datasets.AttributedGraphDataset(
        root / "AttributedGraph", "BlogCatalog"
    ),
    "Computers": lambda root: datasets.Amazon(root / "Amazon", "Computers"),
    "DBLP": lambda root: datasets.CitationFull(root / "CitationFull", "DBLP"),
    "Actor": lambda root: datasets.Actor(root / "Actor"),
    "minesweeper": lambda root: datasets.HeterophilousGraphDataset(
        root / "Heterophilous", "minesweeper"
    ),
    "Tolokers": lambda root: datasets.HeterophilousGraphDataset(root / "Heterophilous", "Tolokers"),
    "squirrel": lambda root: [_squirrel(root / "squirrel_filtered.npz")],
    "Mutagenicity": lambda root: datasets.TUDataset(root / "TU", "Mutagenicity"),
    "MUTAG": lambda root: datasets.TUDataset(root / "TU", "MUTAG"),
    "PROTEINS": lambda root: datasets.TUDataset(root / "TU", "PROTEINS"),
}


def _squirrel(path: Path) -> Data:
    """The graph without its repeated nodes, from Platonov et al. (2023). PyG has no loader."""
    arrays = {name: torch.from_numpy(values) for name, values in np.load(path).items()}
    masks = {f"{part}_mask": arrays[f"{part}_masks"].t() for part in ("train", "val", "test")}
    edge_index = to_undirected(arrays["edges"].t().long())
    return Data(
        arrays["node_features"].float(), edge_index, y=arrays["node_labels"].long(), **masks
    )


def load(name: str, root: Path) -> Dataset:
    return LOADERS[name](root)


def gcn_matrix(edge_index: Tensor, nodes: int) -> Tensor:
    """GCN's normalised matrix, as CSR with 32-bit indices."""
    matrix = to_torch_csr_tensor(*gcn_norm(edge_index, None, nodes), nodes)
    parts = matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values()
    return torch.sparse_csr_tensor(*parts, matrix.shape)


def argument_parser(
    description: str | None, *, seeds: int | None = None
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    root = os.environ.get("PYG_MER_DATA", "data")
    parser.add_argument("--root", type=Path, default=root, help="where the data sets lie")
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    parser.add_argument("--out", type=Path, default="benchmarks/results", help="folder for results")
    reuse = parser.add_mutually_exclusive_group()
    reuse.add_argument("--stored", action="store_true", help="measure nothing: use what is stored")
    reuse.add_argument(
        "--remeasure", action="store_true", help="measure again what is not from the present commit"
    )
    # Through this file, publish learns from a script's processes which commits its page shows.
    parser.add_argument("--commit-log", type=Path, help=argparse.SUPPRESS)
    if seeds is not None:
        parser.add_argument("--seeds", type=int, default=seeds, help="runs for each figure")
    return parser


def seconds(work: Callable[[], Any], device: torch.device) -> float:
    """The wall time of one call, including what it queued on a GPU."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], Any], device: torch.device, repeats: int = 5) -> float:
    """The median time of a call, after one call to warm up."""
    work()
    return statistics.median(seconds(work, device) for _ in range(repeats))


def sample_seconds(work: Callable[[], Any], device: torch.device, total: float) -> list[float]:
    """The times of as many calls as fill `total` seconds, and of at least one."""
    times = [seconds(work, device)]
    while sum(times) < total:
        times.append(seconds(work, device))
    return times


def peaks_of_steps(
    set_up: Callable[[], Callable[[], Any]], first_steps: int, device: torch.device
) -> list[float]:
    """The peaks of the set-up with its first steps, and of a later step, above the same start."""
    made = []

    def begin() -> None:
        made.append(set_up())
        for _ in range(first_steps):
            made[0]()

    stages, peaks = [begin, lambda: made[0]()], []
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        for stage in stages:
            torch.cuda.reset_peak_memory_stats(device)
            stage()
            peaks.append(torch.cuda.max_memory_allocated(device) - before)
        return [peak / 2**20 for peak in peaks]
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        for stage in stages:
            with torch.autograd.profiler.record_function("[stage]"):
                stage()
    held = 0
    for event in sorted(profile.kineto_results.events(), key=lambda event: event.start_ns()):
        if event.name() == "[stage]":
            peaks.append(held)
        elif event.name() == "[memory]":
            held += event.nbytes()
            peaks[-1] = max(peaks[-1], held)
    return [peak / 2**20 for peak in peaks]


def apart(
    function: Callable[..., Any], *arguments: Any, environment: dict[str, str] | None = None
) -> Any:
    """Calls a function in a new process, whose allocator and peak memory start afresh."""
    with (
        patch.dict(os.environ, environment or {}),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, *arguments).result()


def mean_and_deviation(percentages: Sequence[float]) -> str:
    mean = f"{statistics.mean(percentages):.1f}"
    return f"{mean} ± {statistics.stdev(percentages):.1f}" if len(percentages) > 1 else mean


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 3 else 2}f}"


def with_ratio(value: float, reference: float) -> str:
    return f"{figure(value)} ({value / reference:.1f}x)"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, as the docs hold it."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    print(lines[0], "|" + "---|" * len(header), *lines[1:], "", sep="\n", flush=True)


def print_section(
    title: str, text: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    print(f"## {title}\n\n{text}\n")
    print_table(header, rows)
