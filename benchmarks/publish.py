"""Writes the pages of tables from the raw results, and first measures what is missing or stale.

All of it takes hours on two cores. Timed pages need an idle machine.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness, store


class Page(NamedTuple):
    title: str
    command: str
    timed: bool = False


PAGES = {
    "jobs": Page("Whole jobs", "jobs --plot docs/images/jobs.png", timed=True),
    "layer": Page("One layer", "layer --compiled", timed=True),
    "product": Page("The sparse product", "layer.product", timed=True),
    "ppi": Page("Full-size models on PPI", "ppi", timed=True),
    "entry-points": Page("Beside release 0.1.0", "entry_points --baseline 9230199", timed=True),
    "scaling": Page("Up to a million nodes", "scaling --plot docs/images/scaling.png", timed=True),
    "mergcn": Page("Accuracy of MERGCN", "mergcn.accuracy"),
    "mixture": Page("Choosing the mixed heads", "mergcn.mixture"),
    "sampling": Page("Neighbour sampling", "mergcn.sampling"),
}


def write_page(name: str, out: Path, arguments: list[str]) -> None:
    title, command, _ = PAGES[name]
    module = f"benchmarks.{command}".split()
    tables = subprocess.check_output([sys.executable, "-X", "utf8", "-m", *module, *arguments])
    source = f"From `python -m benchmarks.{command}`, on [this machine](README.md#machines)."
    (out / f"{name}.md").write_bytes(f"# {title}\n\n{source}\n\n".encode() + tables.strip() + b"\n")


def write_index(out: Path) -> None:
    pages = {name: page for name, page in PAGES.items() if (out / f"{name}.md").exists()}
    lines = [
        "# Full results\n",
        "`python -m benchmarks.publish` writes these pages from the raw results in `raw/`. "
        "[Benchmarks](../../docs/benchmarks.md) sums them up.\n",
        *(f"- [{page.title}]({name}.md)" for name, page in pages.items()),
        "\n## Machines\n",
        "Each raw result also holds its number of threads and a digest of its code.\n",
    ]
    for path in sorted(out.glob("raw/*/machine.json")):
        parts = (f"{name} {value}" for name, value in json.loads(path.read_text()).items() if value)
        lines.append(f"- `raw/{path.parent.name}`: {', '.join(parts)}")
    (out / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--pages", nargs="+", choices=PAGES, default=list(PAGES))
    parser.add_argument("--dgl", help="the python of an environment that has DGL")
    options = parser.parse_args()
    shared = [f"--{name}={getattr(options, name)}" for name in ("root", "device", "out")]
    shared += ["--stored"] * options.stored
    for name in options.pages:
        print(f"{name}{', timed' * PAGES[name].timed}", file=sys.stderr)
        dgl = [f"--dgl={options.dgl}"] if name == "layer" and options.dgl else []
        write_page(name, options.out, shared + dgl)
    for path in options.out.glob("raw/*/*.jsonl"):
        store.drop_replaced_rows(path)
    write_index(options.out)


if __name__ == "__main__":
    main()
