"""The settings of a run, and the small files that hold them for each data set."""

import itertools
import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    # Architecture. With `stock`, GAT is PyG's own model class.
    stock: bool = False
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


def read_settings(dataset: str, recipe: str) -> list[Settings]:
    """The candidates of a recipe.

    A file's `all` table holds for every recipe. A list is a choice to make on validation data.
    """
    file = tomllib.loads((Path(__file__).parent / "recipes" / f"{dataset}.toml").read_text())
    given = file.get("all", {}) | file[recipe]
    choices = {name: each if isinstance(each, list) else [each] for name, each in given.items()}
    combinations = itertools.product(*choices.values())
    return [Settings(**dict(zip(choices, each, strict=True))) for each in combinations]
