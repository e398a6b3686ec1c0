"""The interpreter accepts code that the compiler refuses, so this compiles without a GPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

triton = pytest.importorskip("triton")

TYPES = {
    torch.float64: "*fp64", torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int32: "*i32",
    torch.uint8: "*u8",
}  # fmt: skip


def build_instead_of_launching(builds):
    from triton.backends.compiler import GPUTarget

    def run(kernel, *arguments, **_):
        signature, constants, aligned = {}, {}, {}
        for place, (each, value) in enumerate(zip(kernel.params, arguments, strict=True)):
            if isinstance(value, torch.Tensor):
                signature[each.name] = TYPES[value.dtype]
                aligned[place,] = [["tt.divisibility", 16]]
            elif each.is_constexpr or value in (None, 1):  # As a launch does.
                signature[each.name], constants[each.name] = "constexpr", value
            else:
                signature[each.name] = "i32"
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        code = triton.compile(source, GPUTarget("cuda", 90, 32)).asm
        builds.append((kernel.__name__, len(code["cubin"]), "ld.global.v4" in code["ptx"]))

    triton.JITFunction.run = run


def builds_of_layers():
    from pyg_mer import nn, use_kernel
    from pyg_mer.kernels import triton as kernels

    kernels.runs_on, builds, found = lambda _: True, [], {}
    build_instead_of_launching(builds)
    index, edge_attr = torch.randint(40, (2, 400)), torch.randn(400, 8)
    for name, layer, dtype, *rest in [
        ("8 x 8", nn.GATConv(8, 8, 8, dropout=0.5), torch.float32),
        ("odd", nn.GATv2Conv(8, 5, 3, edge_dim=8), torch.float64, edge_attr.double()),
        ("one", nn.TransformerConv(8, 1), torch.bfloat16),
        ("step by step", nn.GATv2Conv(8, 8, 2), torch.float32, None, True),
        ("max", nn.SimpleConv("max"), torch.float32),
        ("GINE", nn.GINEConv(torch.nn.Linear(8, 8)), torch.float32, edge_attr),
        ("wide", nn.GCNConv(8, 300), torch.float32),
    ]:
        with use_kernel("triton"):
            out = layer.to(dtype)(torch.randn(40, 8, dtype=dtype).requires_grad_(), index, *rest)
        (out[0] if isinstance(out, tuple) else out).sum().backward()
        found[name], builds[:] = [*builds], []
    return found


def test_the_kernels_compile_for_hopper_with_vector_loads(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(builds_of_layers).result()
    assert all(builds and min(size for _, size, _ in builds) > 0 for builds in found.values())
    assert {name for name, _, _ in found["8 x 8"]} == {
        "_forward_kernel", "_backward_kernel", "_fold_kernel",
    }  # fmt: skip
    assert all(wide for case in ("8 x 8", "max", "GINE", "wide") for _, _, wide in found[case])
