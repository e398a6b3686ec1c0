"""Writes the pages of tables from the raw results, and first measures what is missing.

Measuring all of it takes hours on two cores. Timed pages need an idle machine.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness, store

COMMITTED = Path("benchmarks/results")
README, MARKER = Path("README.md"), "<!-- benchmarks.publish -->"


class Page(NamedTuple):
    title: str
    command: str
    timed: bool = False


PAGES = {
    "jobs": Page("Whole jobs", "jobs --plot docs/images/jobs.png", timed=True),
    "accelerate-steps": Page("Training steps after accelerate", "accelerate.steps", timed=True),
    "accelerate-layers": Page("Each kind of accelerated layer", "accelerate.layers", timed=True),
    "accelerate-limits": Page("A very large graph, and first use", "accelerate.limits", timed=True),
    "accelerate-scores": Page("Scores with and without accelerate", "accelerate.scores"),
    "layer": Page("One layer", "layer", timed=True),
    "processors": Page("With AVX2 alone", "processors", timed=True),
    "ppi": Page("Full-size models on PPI", "ppi", timed=True),
    "entry-points": Page(
        "Beside an earlier release", "entry_points --baseline 45aa4f8", timed=True
    ),
    "scaling": Page(
        "Up to a million nodes", "scaling.growth --plot docs/images/scaling.png", timed=True
    ),
    "memory": Page("Memory for each node and edge", "scaling.memory"),
    "citation": Page(
        "MERGCN on citation graphs",
        "mergcn.accuracy --recipes thesis best --datasets Cora CiteSeer PubMed",
    ),
    "ppi-variants": Page(
        "MERGCN's variants on PPI", "mergcn.accuracy --recipes thesis --datasets PPI"
    ),
    "heads": Page("MERGCN on eleven data sets", "mergcn.accuracy --recipes heads skip"),
    "mixture": Page("Choosing the mixed heads", "mergcn.mixture"),
    "sampling": Page("Neighbour sampling", "mergcn.sampling"),
    "propagation": Page("Label propagation on the graph alone", "propagation.accuracy"),
    "propagation-any-graph": Page("Label propagation on any graph", "propagation.any_graph"),
    "propagation-features": Page(
        "Label propagation with features or a prior", "propagation.features"
    ),
    "propagation-rare": Page("Rare classes and tags", "propagation.rare"),
    "propagation-published": Page(
        "Label propagation beside its published scores", "propagation.thesis"
    ),
    "propagation-defaults": Page("Choosing the neighbour graph", "propagation.defaults"),
    "propagation-neighbors": Page("Approximate neighbours", "propagation.neighbors"),
    "propagation-speed": Page("Speed of label propagation", "propagation.speed", timed=True),
    "embedding-citation": Page("Embeddings of citation graphs", "embedding.citation"),
    "embedding-published": Page("LowRankEmbedding beside its published scores", "embedding.shares"),
    "embedding-held-out": Page("Embeddings of other attributed graphs", "embedding.held_out"),
    "embedding-ppi": Page("Embeddings of unseen graphs", "embedding.ppi"),
    "embedding-unattributed": Page("Embeddings without attributes", "embedding.unattributed"),
    "embedding-features": Page("Embeddings of wild values, gaps and tables", "embedding.features"),
    "embedding-large": Page("Embeddings of large graphs", "embedding.large", timed=True),
    "embedding-speed": Page("Speed of the embeddings", "embedding.speed", timed=True),
    "embedding-wide": Page("Embeddings of wide attributes", "embedding.wide", timed=True),
}


def write_page(name: str, out: Path, arguments: list[str]) -> None:
    title, command, _ = PAGES[name]
    # Only the committed results draw the manual's pictures.
    pictures = "docs/images" if out == COMMITTED else out.as_posix()
    module = [part.replace("docs/images", pictures) for part in f"benchmarks.{command}".split()]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "commits")
        script = [sys.executable, "-X", "utf8", "-m", *module, *arguments, f"--commit-log={log}"]
        tables = subprocess.check_output(script)
        commits = [f"`{commit}`" for commit in sorted(set(log.read_text().split()))]
    command += " --dgl PYTHON" * (b"DGL's" in tables)
    source = (
        f"From `python -m benchmarks.{command}`, at commit{'s' * (len(commits) > 1)} "
        f"{', '.join(commits)}, on [this machine](README.md#machines)."
    )
    (out / f"{name}.md").write_bytes(f"# {title}\n\n{source}\n\n".encode() + tables.strip() + b"\n")


def copy_headline(out: Path) -> None:
    """Replaces the rows between the README's two markers by the table of whole jobs."""
    table = re.search(r"(^\|.*\n)+", (out / "jobs.md").read_text("utf-8"), re.MULTILINE)[0]
    before, _, after = README.read_text("utf-8").split(MARKER)
    README.write_text(f"{before}{MARKER}\n\n{table}\n{MARKER}{after}", "utf-8")


def write_index(out: Path) -> None:
    pages = {name: page for name, page in PAGES.items() if (out / f"{name}.md").exists()}
    lines = [
        "# Full results\n",
        "`python -m benchmarks.publish` writes these pages from the raw results in `raw/`. "
        "[Benchmarks](../../docs/benchmarks.md) sums them up.\n",
        *(f"- [{page.title}]({name}.md)" for name, page in pages.items()),
        "\n## Machines\n",
        "Each raw result also holds its number of threads and the commit it was measured at. "
        "It stays until it is [measured again](../../docs/benchmarks.md#repeating-the-tables) "
        "on request, so each page names its commits.\n",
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
    if (
        "layer" in options.pages
        and options.out == COMMITTED
        and not (options.dgl or options.stored)
    ):
        parser.error("the page 'layer' would lose DGL's column: pass --dgl, --stored or --out")
    shared = [f"--{name}={getattr(options, name)}" for name in ("root", "device", "out")]
    shared += ["--stored"] * options.stored + ["--remeasure"] * options.remeasure
    for name in options.pages:
        print(f"{name}{', timed' * PAGES[name].timed}", file=sys.stderr)
        dgl = [f"--dgl={options.dgl}"] if name == "layer" and options.dgl else []
        write_page(name, options.out, shared + dgl)
    if "jobs" in options.pages and options.out == COMMITTED:
        copy_headline(options.out)
    for path in options.out.glob("raw/*/*.jsonl"):
        store.drop_replaced_rows(path)
    write_index(options.out)


if __name__ == "__main__":
    main()
