import gc

import pytest
import torch

from pyg_mer.sparse import cache as module
from pyg_mer.sparse.cache import ContentCache

pytestmark = pytest.mark.usefixtures("kernel")


def count_builds(cache, tensors, **options):
    built = []
    for tensor in tensors:
        cache.get("kind", [tensor], id(cache), lambda t: built.append(1) or t.clone(), **options)
    return len(built)


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.float32, torch.float16])
def test_any_change_or_exchange_of_elements_is_noticed(dtype):
    first, cache = torch.arange(21).to(dtype), ContentCache()
    changed = [first.index_fill(0, place, 99) for place in torch.arange(21)]
    changed += [first.roll(shift) for shift in range(1, 21)]
    assert count_builds(cache, [first, first.clone(), first.repeat_interleave(2)[::2]]) == 1
    assert count_builds(cache, changed) == len(changed)


def test_it_keeps_all_that_the_caller_holds_and_only_the_latest_of_the_rest():
    held, cache = [torch.full((9,), number) for number in range(20)], ContentCache()
    assert count_builds(cache, held * 3) == 20
    cache = ContentCache()
    assert count_builds(cache, (each.clone() for each in held[:3] * 3)) == 3
    assert count_builds(cache, (each.clone() for each in held[3:8] * 2)) == 10


def test_what_it_keeps_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(module, "FLOOR_BYTES", 0)
    held, cache = [torch.full((9,), number) for number in range(20)], ContentCache()
    count_builds(cache, held)
    assert count_builds(cache, held[::-1]) == 20 - module.LARGEST_TIMES


def test_a_transient_value_goes_with_its_tensor():
    cache, tensor = ContentCache(), torch.ones(4)
    assert count_builds(cache, [tensor, tensor], transient=True) == 1
    del tensor
    gc.collect()
    assert count_builds(cache, [torch.ones(4)], transient=True) == 1
