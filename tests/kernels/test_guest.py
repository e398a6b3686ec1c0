"""The compiled kernels inside other people's processes, threads and folders."""

import errno
import multiprocessing
import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import pyg_mer
from pyg_mer import MERGCN, SERWTransform, use_kernel
from pyg_mer.kernels import launch
from pyg_mer.kernels.primitive import kernel_for


def large_graph(seed=0):
    """Large enough to be split among threads."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(3000, 8, generator=generator)
    return Data(x, torch.randint(3000, (2, 60_000), generator=generator))


def run_python(program, **environment):
    done = subprocess.run(
        [sys.executable, "-P", "-c", textwrap.dedent(program)],
        env=os.environ | {"PYTHONPATH": str(Path(pyg_mer.__file__).parents[1])} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_kernels_follow_torchs_threads_and_give_the_same_result(set_threads, monkeypatch):
    data, used, run = large_graph(), [], launch._run_in_threads
    monkeypatch.setattr(launch, "_run_in_threads", lambda *job: used.append(job[-1]) or run(*job))
    results = []
    for threads in (1, 2):
        set_threads(threads)
        torch.manual_seed(0)
        model = MERGCN(8, 64, 2, 3, dropout=0.5, input_dropout=0.2)
        out = model(data.x, data.edge_index, torch.rand(data.num_edges))
        results.append((out, torch.autograd.grad(out.square().mean(), model.parameters())))
        assert set(used) == {min(threads, numba.config.NUMBA_NUM_THREADS)} - {1}
    assert_close(*results)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_after_the_parent_used_threads(start, set_threads):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    set_threads(2)
    graphs, transform = [large_graph(seed) for seed in range(2)], SERWTransform(4)
    expected = [transform(data).edge_serw for data in graphs]
    loader = torch.utils.data.DataLoader(
        graphs,
        None,
        collate_fn=transform,
        num_workers=1,
        multiprocessing_context=start,
        timeout=300,
    )
    assert_close([data.edge_serw for data in loader], expected)


def test_the_choice_of_kernel_holds_for_one_thread_and_one_block():
    x = torch.ones(1)
    with use_kernel("torch"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(kernel_for, x).result() == "numba"
        with use_kernel("auto"):
            assert kernel_for(x) == "torch"
    assert kernel_for(x) == "numba"


def test_the_portable_path_runs_no_compiled_kernel(monkeypatch):
    monkeypatch.delattr(launch.Kernel, "__call__")
    x, index = (torch.rand(20, 200) < 0.05).float(), torch.randint(20, (2, 50))
    model = MERGCN(200, 8, 2, 3, dropout=0.5, input_dropout=0.5, kernel="torch")
    for features in x, x.to_sparse_csr():
        model(features, index).sum().backward()
    assert model.convs[0].lin.weight.grad.any()


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_several_python_threads_and_the_hosts_settings(layer):
    program = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        import numba, torch
        from pyg_mer import SERWConv

        torch.set_num_threads(2)
        conv, x = SERWConv(8, 8, heads=8), torch.randn(3000, 8)
        graphs = torch.randint(3000, (6, 2, 60_000))

        def step(edge_index):
            return torch.autograd.grad(conv(x, edge_index).square().mean(), conv.lin.weight)

        expected = list(map(step, graphs))
        with ThreadPoolExecutor(3) as pool:
            torch.testing.assert_close(list(pool.map(step, [*graphs] * 3)), expected * 3)
        print(torch.get_num_threads(), numba.get_num_threads(), numba.threading_layer())
    """
    printed = run_python(program, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3").split()
    assert printed[:2] == ["2", "3"]
    assert layer in ("default", printed[2])


@pytest.mark.skipif(sys.platform == "win32", reason="Numba's cache ignores HOME there")
def test_compiled_code_is_kept_on_disk_and_works_where_nothing_can_be_written(tmp_path):
    package = tmp_path / "site" / "pyg_mer"
    shutil.copytree(Path(pyg_mer.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    # Files in the place of folders stop root too, whom permissions do not.
    (package / "kernels/__pycache__").touch()
    (tmp_path / "blocked").touch()
    program = """
        import os, torch
        from numba.core import event
        from pyg_mer.kernels import launch
        from pyg_mer.kernels.structure import is_sorted

        assert "site" in launch.__file__
        for home in os.environ["HOMES"].split():
            for name in ("HOME", "XDG_CACHE_HOME"):
                os.environ[name] = home
            dtype = torch.int32 if "blocked" in home else torch.int64
            with event.install_recorder("numba:compile") as compiled:
                found = int(not is_sorted(*torch.ones(2, 9).to(dtype)))
            print(found, bool(compiled.buffer))
    """
    environment = {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
    homes = f"{tmp_path / 'blocked'} {tmp_path / 'home'}"
    assert run_python(program, HOMES=homes, **environment).split() == ["0", "True", "0", "True"]
    assert run_python(program, HOMES=homes, **environment).split() == ["0", "True", "0", "False"]


LAYER = """
import torch, pyg_mer
from torch_geometric.nn import GATConv
torch.set_num_threads(2)
conv, inputs = GATConv(16, 8, 8), (torch.randn(20_000, 16), torch.randint(20_000, (2, 50_000)))
expected = conv(*inputs)
torch.testing.assert_close(pyg_mer.accelerate(conv)(*inputs), expected, atol=1e-4, rtol=1e-4)
"""


def test_no_entry_point_fixes_the_start_method_or_needs_the_huge_page_constant():
    program = """
from torch_geometric.datasets import KarateClub
data = pyg_mer.SERWTransform(2)(KarateClub()[0])
pyg_mer.ImbalancedLabelPropagation()(data.y, data.edge_index, data.train_mask, x=data.x)
pyg_mer.EmbeddingPropagation(34, 34, 8).fit(data, epochs=1, progress=True)
import multiprocessing
multiprocessing.set_start_method("spawn")
"""
    run_python("import mmap; vars(mmap).pop('MADV_HUGEPAGE', None)" + LAYER + program)


def test_numba_can_be_switched_off():
    program = """
import pytest
with pyg_mer.use_kernel("numba"), pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
    conv(*inputs)
"""
    run_python(LAYER + program, NUMBA_DISABLE_JIT="1")


def test_macos_gets_numbas_own_threads():
    program = """
        import sys, numba, torch
        from pyg_mer.kernels import launch

        before = numba.config.THREADING_LAYER_PRIORITY
        platform, sys.platform = sys.platform, "darwin"
        launch._parallel_loop()
        sys.platform = platform
        print(numba.threading_layer(), numba.config.THREADING_LAYER_PRIORITY == before)
    """
    assert run_python(program, NUMBA_THREADING_LAYER="default").split() == ["workqueue", "True"]


def zero_the_middle(data):
    third = len(data) // 3
    return data[:third] + bytes(third) + data[2 * third :]


def flip_a_bit(data):
    changed = bytearray(data)
    changed[len(data) // 5] ^= 1
    return changed


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:99], lambda data: data[::-1], zero_the_middle, flip_a_bit],
)
def test_a_damaged_cache_is_written_again(suffix, damage, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert not is_loaded_from_disk()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]


def test_a_full_disk_only_keeps_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(os, "replace", refuse)
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, False]


def twice(job, number):
    return 2 * number


def is_loaded_from_disk():
    kernel = launch.Kernel(twice)
    assert kernel(1, 21) == 42
    ((build, _),) = kernel.builds.values()
    return build.cache_hits == 1


def test_label_propagation_ends_after_the_threads_were_set():
    """Torch's LU of a batch of matrices with about 150 rows or more then hangs with MKL."""
    program = """
        import faulthandler, torch
        from pyg_mer import ImbalancedLabelPropagation

        faulthandler.dump_traceback_later(300, exit=True)
        torch.set_num_threads(2)
        torch.manual_seed(0)
        y, edges, x = torch.arange(600) % 140, torch.randint(600, (2, 2000)), torch.randn(600, 4)
        print(*ImbalancedLabelPropagation()(y, edges, torch.arange(280), x=x).shape)
    """
    assert run_python(program).split() == ["600", "140"]
