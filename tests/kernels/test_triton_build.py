"""The interpreter accepts code that the compiler refuses, so this compiles without a GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

triton = pytest.importorskip("triton")


def machine_code_sizes():
    from triton.backends.compiler import GPUTarget

    from pyg_mer.kernels.triton.product import (
        SPAN,
        _dots_kernel,
        _overflow_kernel,
        _row_kernel,
    )
    from pyg_mer.kernels.triton.softmax import _softmax_gradient_kernel, _softmax_kernel
    from pyg_mer.kernels.triton.tiles import tiling

    sizes = []
    for dtype, heads, channels in [
        ("fp32", 8, 8),
        ("bf16", 4, 256),
        ("fp16", 1, 1),
        ("fp64", 3, 5),
    ]:
        sums = "*fp64" if dtype == "fp64" else "*fp32"
        types = dict.fromkeys(["ptr", "index", "col", "order"], "*i32") | {"span_ends": "*i64"}
        types |= dict.fromkeys(["dense", "left", "right", "add", "out"], f"*{dtype}")
        types |= dict.fromkeys(["values", "parts", "scores", "attention", "grad"], sums)
        at_once, tile_heads, tile_channels = tiling(heads, channels)
        known = {"SPAN": SPAN, "WIDTH": channels, "ROWS": at_once // 4, "ENTRIES": 4}
        known |= {"HEADS": tile_heads, "CHANNELS": tile_channels}
        if channels == 1:  # A launch turns None, and every integer that is 1, into a constant.
            known |= dict.fromkeys(["channels", "heads", "entries", "add_stride"], 1)
            known |= {"order": None, "add": None}
        for kernel in (
            _overflow_kernel,
            _row_kernel,
            _softmax_kernel,
            _softmax_gradient_kernel,
            _dots_kernel,
        ):
            names = kernel.arg_names
            types |= {"out": sums} if kernel is _softmax_kernel else {}
            types |= {"rows": "*i32"} if kernel is _dots_kernel else {}
            signature = {n: "constexpr" if n in known else types.get(n, "i32") for n in names}
            constants = {name: known[name] for name in names if name in known}
            source = triton.compiler.ASTSource(kernel, signature, constants)
            sizes.append(len(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]))
    return sizes


def test_the_kernels_compile_for_hopper(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sizes = pool.submit(machine_code_sizes).result()
    assert len(sizes) == 20
    assert min(sizes) > 0
