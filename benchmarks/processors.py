"""Our lead over PyG at its best, with all that this processor offers and with AVX2 alone."""

import argparse
import itertools

import torch

from benchmarks import harness
from benchmarks.accelerate import layers, steps, timing
from benchmarks.accelerate.timing import OURS, Figures
from benchmarks.layer import steps as serw
from benchmarks.layer.cases import CASES
from pyg_mer.linalg import dense

# Each library reads its own setting. Without AVX-512 in torch, our dense product for AMD is off.
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt",
}
CAPTION = """\
How many times as fast as PyG at its best: on its fastest form of the graph, with an allocator that
keeps large blocks. "AVX2" holds torch, MKL, oneDNN and Numba to those instructions, which also
turns off this package's dense product for AMD. It imitates an older processor on this one, whose
caches and memory stay the same. A processor from Intel with AVX-512 was not measured.

The rows are some of the [training steps](accelerate-steps.md), of the
[accelerated layers](accelerate-layers.md), and of [`SERWConv` beside `GCNConv`](layer.md).
"""
WORK = {
    **{
        f"Step, {recipe}": lambda options, recipe=recipe: steps.on_nodes(
            recipe, options, True, False
        )
        for recipe in (steps.RECIPES[each] for each in (0, 4, 6, 8))
    },
    **{
        f"{name}, {graph}": lambda options, key=(name, graph): layers.milliseconds(
            *key, options, True
        )
        for name, graph in itertools.product(("GCNConv", "GATConv"), layers.GRAPHS)
    },
    **{
        f"SERWConv, {case}": lambda options, case=case: serw.milliseconds(
            case, options.device, True
        )
        for case in (CASES[each] for each in (0, 1, 3))
    },
}


def measure(name: str, options: argparse.Namespace, avx2: bool) -> Figures:
    if avx2 and (torch.backends.cpu.get_cpu_capability() != "AVX2" or dense.AVX512_GOES_UNUSED):
        raise RuntimeError("torch does not run on AVX2 here. This page needs an x86-64 processor.")
    return WORK[name](options)


def column(names: list[str], options: argparse.Namespace, avx2: bool, threads: int) -> list[str]:
    torch.set_num_threads(threads)
    results = harness.Results("processors", options)
    times = [results.get([name, avx2, threads], measure, name, options, avx2) for name in names]
    return [f"{ms[timing.fastest_peer(ms)] / ms[OURS]:.1f}x" for ms in times]


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    options = parser.parse_args()
    names, threads = [name for name in WORK if options.only in name], torch.get_num_threads()
    settings = {
        f"{'AVX2' if avx2 else 'This processor'}, {count} thread{'s' * (count > 1)}": (avx2, count)
        for avx2, count in [(False, threads), (True, threads), (True, 1)]
    }
    columns = [
        harness.apart(
            column, names, options, avx2, count,
            environment=timing.KEEP_BLOCKS | (AVX2 if avx2 else {}),
        )
        for avx2, count in settings.values()
    ]  # fmt: skip
    print(CAPTION)
    harness.print_table(["Speed over PyG", *settings], zip(names, *columns, strict=True))


if __name__ == "__main__":
    main()
