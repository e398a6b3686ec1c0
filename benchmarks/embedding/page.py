"""What the scripts share: their options, and the Markdown page that each prints."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks import harness
from benchmarks.embedding.times import REPEATS

DGI_EPOCHS = 150


def parser(
    description: str | None, graphs: Sequence[str] = (), seeds: int | None = None
) -> ArgumentParser:
    result = harness.argument_parser(description, seeds=seeds)
    result.add_argument("--dgi-epochs", type=int, default=DGI_EPOCHS, help="on a single graph")
    if graphs:
        result.add_argument("--graphs", nargs="+", choices=graphs, default=graphs, help="to run on")
    return result


def get(
    results: harness.Results, options: Namespace, measure: Callable[..., Any], *settings: Any
) -> Any:
    """`measure(*settings, options)`, stored under everything that decides it."""
    key = [measure.__name__, *settings, *([options.dgi_epochs] if "DGI" in settings else [])]
    print(*key, file=sys.stderr)
    return results.get(key, measure, *settings, options)


def with_threads(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("--threads", type=int, default=2, help="of the CPU")
    return parser


def timer(name: str, options: Namespace) -> partial:
    """`get` for a timing script."""
    torch.set_num_threads(options.threads)
    return partial(get, harness.Results(f"{name}-{options.threads}-threads", options), options)


def timing(options: Namespace) -> str:
    return (
        f"Wall time from loaded data to embeddings, in float32 on {options.threads} threads. "
        f"Unless a section says otherwise, it is the median of {REPEATS} runs after one to warm up."
    )


def methods(options: Namespace) -> str:
    return (
        'Scores are percentages, and ± is the standard deviation over splits or runs. "Without Z" '
        'is `LowRankEmbedding(readout="plain")`, and "Attributes" is `x` with unit rows. "Smoothed '
        "SVD\" reduces those to rank 256 and sums hops 1 to 8 of GCN's matrix. DGI is PyG's "
        "`DeepGraphInfomax` on them, with one GCN layer of 512 channels, or 256 from 10,000 nodes "
        f"up, after {options.dgi_epochs} epochs."
    )


def begin(*paragraphs: str) -> None:
    print(*paragraphs, sep="\n\n", end="\n\n")
