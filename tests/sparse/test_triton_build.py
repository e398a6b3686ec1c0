"""The interpreter accepts code that the compiler refuses, so this compiles without a GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

triton = pytest.importorskip("triton")


def machine_code_sizes():
    from triton.backends.compiler import GPUTarget

    from pyg_mer.sparse import triton_kernel as kernels

    sizes = []
    for dtype, width in [("fp32", 64), ("bf16", 1024), ("fp16", 1)]:
        types = dict.fromkeys(["ptr", "index", "rows"], "*i32") | {"span_rows": "*i64"}
        types |= dict.fromkeys(["dense", "left", "right", "out"], f"*{dtype}")
        types |= dict.fromkeys(["values", "parts"], "*fp32")
        known = {"SPAN": kernels.SPAN, "CHANNELS": width, **kernels._tile(width)}
        if width == 1:  # A launch turns every integer argument that is 1 into a constant.
            known |= dict.fromkeys(["width", "channels", "heads", "entries"], 1)
        for kernel in (kernels._overflow_kernel, kernels._row_kernel, kernels._dots_kernel):
            names = kernel.arg_names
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
    assert len(sizes) == 9
    assert min(sizes) > 0
