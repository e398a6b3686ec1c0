"""Writes api.md from the docstrings: python docs/write_api.py"""

import inspect
import re
import textwrap
from pathlib import Path

import pyg_mer

PAGE = Path(__file__).with_name("api.md")
GROUPS = {
    "pyg_mer.serw": "Graph convolution",
    "pyg_mer.attention": "Graph attention",
    ("pyg_mer.propagation", "pyg_mer.graph"): "Label propagation",
    "pyg_mer.embedding": "Embeddings",
    "pyg_mer.sparse": "Kernels",
}
NAMES = sorted([*pyg_mer.__all__, "ImbalancedLabelClassifier", "LabelledKFold"], key=str.lower)
SKIPPED = {"reset_parameters", "extra_repr", "propagate", "edge_updater"}


def call(name: str, function: object) -> str:
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    bare = signature.replace(parameters=parameters, return_annotation=signature.empty)
    lines = textwrap.fill(f"{name}{bare}", 96, subsequent_indent="    ")
    return f"```text\n{lines}\n```"


def markdown(docstring: str) -> str:
    """Turns the indented sections of a docstring into lists and code blocks."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if body.startswith(">>>"):
            return f"```pycon\n{body}\n```\n\n"
        if title in ("Args", "Attributes"):
            body = re.sub(r"^([*\w]+):", r"- `\1`:", body, flags=re.MULTILINE)
            return f"{body}\n\n" if title == "Args" else f"{title}:\n\n{body}\n\n"
        return f"{title}: {body}\n\n"

    text = inspect.cleandoc(docstring) + "\n"
    return re.sub(r"^(\w+):\n((?:    .*\n|\n)+)", section, text, flags=re.MULTILINE).strip()


def entry(name: str) -> list[str]:
    value = getattr(pyg_mer, name)
    parts = [f"### {name}", call(name, value), markdown(value.__doc__)]
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("pyg_mer")]
        members = {key: item for base in ours[::-1] for key, item in vars(base).items()}
        for key, member in members.items():
            if key.startswith("_") or key in SKIPPED or not member.__doc__:
                continue
            if inspect.isfunction(member):
                parts += [call(f"{name}.{key}", member), markdown(member.__doc__)]
            elif isinstance(member, property):
                parts.append(f"`{name}.{key}`: {markdown(member.__doc__)}")
    return parts


def page() -> str:
    parts = ["# API reference", "Generated from the docstrings by `python docs/write_api.py`."]
    for package, title in GROUPS.items():
        names = [n for n in NAMES if getattr(pyg_mer, n).__module__.startswith(package)]
        parts += [f"## {title}", ", ".join(f"[`{name}`](#{name.lower()})" for name in names)]
        parts += [part for name in names for part in entry(name)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
