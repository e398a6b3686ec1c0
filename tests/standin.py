"""A device without hardware. It computes on the CPU, and counts what a GPU would be asked to do."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, HOST = torch.device("meta"), torch.device("cpu")
# Their results decide what the host does next, or how much it allocates.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "allclose", "_unique2", "bincount"}


class Remote(torch.Tensor):
    """It borrows the name of the meta device, which every build of torch knows."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = is_cuda = False

    def __new__(cls, value):
        layout = {"strides": value.stride(), "storage_offset": value.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, value.shape, dtype=value.dtype, device=DEVICE, **layout
        )
        self.value = value
        return self

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("The stand-in was used outside its context.")

    def tolist(self):
        return self.cpu().tolist()


class Counts(TorchDispatchMode):
    def __init__(self, is_cuda):
        super().__init__()
        self.is_cuda, self.launches, self.waits = is_cuda, 0, 0

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operator.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        remote = {id(each.value): each for each in tensors if isinstance(each, Remote)}
        target = kwargs.get("device") or (DEVICE if remote else HOST)
        if not remote and target != DEVICE:
            return operator(*args, **kwargs)
        if remote and name != "copy_":
            assert all(isinstance(each, Remote) or each.dim() == 0 for each in tensors), name
        masks = name.startswith("index") and any(each.dtype == torch.bool for each in tensors[1:])
        self.waits += name in WAITING or masks or target != DEVICE
        self.launches += not (operator.is_view or "empty" in name or name == "_unsafe_view")
        kwargs |= {"device": HOST} if "device" in kwargs else {}
        args, kwargs = tree_map_only(Remote, lambda each: each.value, (args, kwargs))
        out = operator(*args, **kwargs)

        def placed(value):
            assert self.is_cuda or (value.dtype != torch.float64 and value.layout == torch.strided)
            return remote[id(value)] if id(value) in remote else Remote(value)

        return tree_map_only(torch.Tensor, placed, out) if target == DEVICE else out


@contextmanager
def standin(is_cuda):
    """Unless it `is_cuda`, it has no float64 and no sparse tensors, like Apple's MPS."""
    Remote.is_cuda = is_cuda
    with Counts(is_cuda) as counts:
        yield counts
