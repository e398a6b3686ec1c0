"""The training loop, and the states that a model is put in around it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from tqdm.auto import tqdm

from pyg_mer.embedding.ep.embedders import Encoder, overwrite
from pyg_mer.embedding.ep.sampler import Sampler


class Learner(NamedTuple):
    """How one label type is trained."""

    embedder: torch.nn.Module
    lr: float
    decay: float = 0.0

    def optimizer(self) -> torch.optim.Optimizer:
        if getattr(self.embedder, "sparse", False):
            return torch.optim.SparseAdam(self.embedder.parameters(), self.lr)
        return torch.optim.Adam(self.embedder.parameters(), self.lr, fused=True)

    def shrink(self) -> None:
        """Makes a table forget its noise, which the margin alone lets it keep."""
        for weight in self.embedder.parameters() if self.decay else ():
            if weight.requires_grad:
                weight.detach().mul_(1 - self.decay)


@torch.enable_grad()
def train(learners: list[Learner], sampler: Sampler, epochs: int, bar: tqdm) -> None:
    optimizers = [learner.optimizer() for learner in learners]
    for _ in range(epochs):
        for learner in learners:
            learner.shrink()
        for batch in sampler.epoch():
            losses = []
            # The types are independent, and one at a time needs less memory.
            for triplets, learner, optimizer in zip(batch, learners, optimizers, strict=True):
                loss = triplets.loss(learner.embedder)
                if loss.requires_grad:
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
                losses.append(loss.detach())
            if bar.update():  # Reading the loss makes the host wait, so only when it is shown.
                bar.set_postfix(loss=float(sum(losses)), refresh=False)
    if not bar.disable:
        bar.set_postfix(loss=float(sum(losses)), refresh=False)


@contextmanager
def only_rows(table: torch.nn.Embedding | None, kept: Tensor) -> Iterator[torch.nn.Module | None]:
    """A table of the kept rows, so that a step costs nothing for words that no node has."""
    if table is None:
        yield None
        return
    weight = table.weight.detach()[: len(kept)]
    part = torch.nn.Embedding.from_pretrained(weight[kept], not table.weight.requires_grad)
    yield part
    weight[kept] = part.weight.detach()


@contextmanager
def restored_on_failure(model: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """Puts the model back on `device` with its present values, after an error or an interrupt."""
    saved = {
        name: value.detach().clone()
        for name, value in (*model.named_parameters(), *model.named_buffers())
        if not is_lazy(value)
    }
    buffers = dict(model._buffers)  # A first fit replaces them.
    lazy = [m for m in model.modules() if isinstance(m, Encoder) and is_lazy(m.linear.weight)]
    try:
        yield
    except BaseException:
        model.zero_grad()
        for encoder in lazy:
            if not is_lazy(encoder.linear.weight):
                encoder.forget_width()
        model._buffers = buffers
        model.to(device)
        for name, value in (*model.named_parameters(), *model.named_buffers()):
            if name in saved:
                overwrite(value, saved[name])
        raise


@contextmanager
def in_full_precision(model: torch.nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Adam's squared gradients vanish in half precision, so such a model trains in float32."""
    if dtype.itemsize >= 4:
        yield
        return
    model.float()
    try:
        yield
    finally:
        model.to(dtype)


@contextmanager
def in_mode(model: torch.nn.Module, *, training: bool) -> Iterator[None]:
    before = {module: module.training for module in model.modules()}
    model.train(training)
    try:
        yield
    finally:
        for module, was_training in before.items():
            module.training = was_training
