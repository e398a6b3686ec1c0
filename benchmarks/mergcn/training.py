"""One training loop for every model and data set."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import global_mean_pool

from benchmarks.mergcn import models
from benchmarks.mergcn.settings import Settings
from benchmarks.mergcn.tasks import load_task
from pyg_mer import consistency_loss


def labelled(logits: Tensor, data: Data) -> Tensor:
    if "batch" in data:
        return global_mean_pool(logits, data.batch)
    return logits[data.nodes] if "nodes" in data else logits


class Trainer:
    def __init__(
        self,
        dataset: str,
        name: str,
        settings: Settings,
        seed: int,
        root: Path,
        device: torch.device,
    ) -> None:
        weigh = partial(models.weigh, name, settings=settings)
        self.task = task = load_task(dataset, root, weigh, settings, seed)
        for data in (*task.train, *task.validation, *task.test):
            data.to(device)
        self.settings = settings
        torch.manual_seed(seed)
        self.model = models.build(name, task.train[0].x.size(1), task.num_classes, settings)
        self.optimizer = torch.optim.Adam(
            self.model.to(device).parameters(),
            settings.lr,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.schedule = None
        if settings.one_cycle:
            steps = settings.epochs * len(task.train)
            self.schedule = torch.optim.lr_scheduler.OneCycleLR(
                self.optimizer, settings.lr, steps, pct_start=0.1, cycle_momentum=False
            )
        self.epoch = 0
        # The logits of the latest validation pass, which the consistency loss pulls towards.
        self.teacher: Tensor | None = None

    def train_epoch(self) -> None:
        self.model.train()
        for index in torch.randperm(len(self.task.train)):
            self.step(self.task.train[index])
        self.epoch += 1

    def step(self, data: Data) -> None:
        self.optimizer.zero_grad()
        logits = models.run(self.model, data)
        loss = self.task.loss(labelled(logits, data), data.y)
        if self.settings.consistency and self.teacher is not None:
            weight = self.settings.consistency * min(self.epoch / 100, 1)
            loss = loss + weight * consistency_loss(logits, self.teacher, self.settings.temperature)
        loss.backward()
        self.optimizer.step()
        if self.schedule is not None:
            self.schedule.step()

    @torch.no_grad()
    def evaluate(self, graphs: list[Data]) -> dict[str, float]:
        self.model.eval()
        outputs = [models.run(self.model, data) for data in graphs]
        self.teacher = outputs[0]
        logits = torch.cat([labelled(*pair) for pair in zip(outputs, graphs, strict=True)])
        y = torch.cat([data.y for data in graphs])
        return {"loss": self.task.loss(logits, y).item(), "score": self.task.score(logits, y)}


def train(*arguments: Any) -> dict[str, Any]:
    """Trains with early stopping, and tests once, at the best epoch on validation data."""
    trainer = Trainer(*arguments)
    settings = trainer.settings
    best: dict[str, Any] = {"merit": -torch.inf, "epoch": 0}
    while trainer.epoch < min(settings.epochs, best["epoch"] + settings.patience):
        trainer.train_epoch()
        if trainer.epoch % settings.validate_every:
            continue
        now = trainer.evaluate(trainer.task.validation)
        merit = now["score"] if settings.select_by == "score" else -now["loss"]
        if merit > best["merit"]:
            state = copy.deepcopy(trainer.model.state_dict())
            best = {"merit": merit, "epoch": trainer.epoch, "state": state, **now}
    trainer.model.load_state_dict(best["state"])
    return {
        "validation": best["score"],
        "validation_loss": best["loss"],
        "test": trainer.evaluate(trainer.task.test)["score"],
        "best_epoch": best["epoch"],
        "epochs": trainer.epoch,
    }
