"""The settings of a run, and the small files that hold them for each data set."""

import itertools
import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RECIPES = Path(__file__).parent / "recipes"


@dataclass(frozen=True)
class Settings:
    # Architecture. With `stock`, GAT is PyG's own model class.
    stock: bool = False
    # With `linear_head`, all three models are those of Luo et al. (2024), on a plain `edge_index`.
    linear_head: bool = False
    variant: str = "rw"
    hidden_channels: int = 64
    num_layers: int = 2
    heads: int = 8
    output_heads: int = 1
    hops: int = 1
    output_hops: int = 1
    residual: bool = False
    norm: str | None = None
    # Regularisation
    dropout: float = 0.0
    input_dropout: float = 0.0
    feature_dropout: float = 0.0
    node_dropout: float = 0.0
    consistency: float = 0.0
    temperature: float = 0.5
    # The shares of training and validation nodes in a graph that has no public split
    train_share: float = 0.1
    validation_share: float = 0.1
    # Optimisation
    lr: float = 0.01
    weight_decay: float = 0.0
    one_cycle: bool = False
    epochs: int = 200
    patience: int = 100
    validate_every: int = 1
    select_by: str = "loss"

    def changes(self) -> dict[str, object]:
        """The settings that differ from the defaults."""
        return {
            name: value for name, value in vars(self).items() if value != getattr(Settings, name)
        }


def read_choices(dataset: str, recipe: str) -> dict[str, list[Any]]:
    """The values that a recipe allows for each setting.

    A file's `all` table holds for every recipe. A list is a choice to make on validation data.
    """
    file = tomllib.loads((RECIPES / f"{dataset}.toml").read_text())
    given = file.get("all", {}) | file[recipe]
    choices = {name: each if isinstance(each, list) else [each] for name, each in given.items()}
    # TOML has no null.
    return {name: [None if x == "none" else x for x in each] for name, each in choices.items()}


def read_settings(dataset: str, recipe: str) -> list[Settings]:
    """The candidates of a recipe: every combination of its choices."""
    choices = read_choices(dataset, recipe)
    combinations = itertools.product(*choices.values())
    return [Settings(**dict(zip(choices, each, strict=True))) for each in combinations]


def as_toml(recipes: dict[str, Settings]) -> str:
    return "\n".join(
        f"[{recipe}]\n" + "".join(f"{key} = {json.dumps(x)}\n" for key, x in each.changes().items())
        for recipe, each in recipes.items()
    )
