"""One whole job on one data set: its wall time and its test score."""

import argparse
import dataclasses
from functools import cache
from pathlib import Path

import torch
from torch_geometric.data import Data
from torch_geometric.datasets import PPI

from benchmarks import harness
from benchmarks.jobs.methods import METHODS, TRANSDUCTIVE, AtItsBest, Problem
from benchmarks.mergcn.settings import Settings, read_settings
from benchmarks.mergcn.tasks import PLANETOID, node_split

# A job that takes longer than this runs once.
LONG_SECONDS = 60
Runs = list[dict[str, float]]


@cache
def _graphs(dataset: str, root: Path, device: torch.device) -> list[list[Data]]:
    if dataset != "PPI":
        return [[harness.load(dataset, root)[0].to(device)]]
    parts = (PPI(root / "PPI", split) for split in ("train", "val", "test"))
    return [[data.to(device) for data in part] for part in parts]


def load(dataset: str, settings: Settings, seed: int, root: Path, device: torch.device) -> Problem:
    splits = _graphs(dataset, root, device)
    graphs = [data for split in splits for data in split]
    if dataset == "PPI":
        whole = ((i, torch.arange(data.num_nodes, device=device)) for i, data in enumerate(graphs))
        parts = [[next(whole) for _ in split] for split in splits]
    else:
        parts = [[(0, nodes.to(device))] for nodes in node_split(graphs[0], seed)]
    return Problem(graphs, *parts, settings, normalise=dataset in PLANETOID)


def measure(
    method: str, dataset: str, settings: Settings, seed: int, root: Path, device: torch.device
) -> dict[str, float]:
    job, problem = METHODS[method], load(dataset, settings, seed, root, device)
    # A short run loads the libraries and the compiled kernels.
    brief = dataclasses.replace(settings, epochs=2, validate_every=1, one_cycle=False)
    trial = dataclasses.replace(problem, train=problem.train[:1], settings=brief)
    job = job.fastest(trial) if isinstance(job, AtItsBest) else job
    job(trial)
    torch.manual_seed(seed)
    predictions = []
    seconds = harness.seconds(lambda: predictions.append(job(problem)), device)
    return {"seconds": seconds, "score": problem.score(predictions[0], problem.test)}


def runs(method: str, dataset: str, options: argparse.Namespace) -> Runs:
    if dataset == "PPI" and METHODS[method] in TRANSDUCTIVE:
        return []
    results, found = harness.Results("jobs", options), []
    (settings,) = read_settings(dataset, "heads")
    while len(found) < options.seeds and not (found and found[0]["seconds"] > LONG_SECONDS):
        key = [method, dataset, settings.changes(), len(found), torch.get_num_threads()]
        where = options.root, options.device
        found.append(results.get(key, measure, method, dataset, settings, len(found), *where))
    return found


def all_runs(methods: list[str], dataset: str, options: argparse.Namespace) -> dict[str, Runs]:
    return {method: runs(method, dataset, options) for method in methods}
