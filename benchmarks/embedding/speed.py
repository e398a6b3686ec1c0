"""The time to fit and embed, beside DGI and ProNE. Run `citation` first: it counts DGI's epochs."""

import statistics
from argparse import Namespace
from functools import partial

from benchmarks import harness
from benchmarks.embedding import citation, page, ppi, times
from benchmarks.embedding.unattributed_data import GRAPHS


def print_citation(get: partial, options: Namespace) -> None:
    rows, models = [], ("LowRankEmbedding", "EmbeddingPropagation")
    for name in (name for name in citation.GRAPHS if name in options.graphs):
        ours, other = (get(times.whole_graph, method, name) for method in models)
        epochs = [count for count, _ in citation.dgi_runs(name, options)]
        dgi = statistics.median(get(times.dgi_run, name, n, seed) for seed, n in enumerate(epochs))
        listed = ", ".join(map(str, epochs))
        rows.append([name, f"{ours:.2f}", f"{other:.2f}", harness.with_ratio(dgi, ours), listed])
    harness.print_section(
        "Citation graphs",
        "Seconds with the defaults. DGI's is the median of whole runs on this package's sparse "
        "products, one for each seed, which stop at the epoch that reached its published accuracy "
        "or else at their best; the checks of that accuracy are not counted.",
        ["Graph", *models, "DGI (times LowRankEmbedding)", "DGI's epochs"],
        rows,
    )


def print_small_batches(get: partial, options: Namespace) -> None:
    whole = get(times.whole_graph, "EmbeddingPropagation", "Cora")
    small = get(times.small_batches, options.batch_epochs)
    harness.print_section(
        "Schedules of EmbeddingPropagation",
        "Seconds on Cora. Small batches are timed once.",
        ["Schedule", "Seconds"],
        [
            ["50 whole-graph steps (default)", f"{whole:.2f}"],
            [f"{options.batch_epochs} epochs in batches of 64 nodes", f"{small:.2f}"],
        ],
    )


def print_ppi(get: partial, options: Namespace) -> None:
    rows = {method: get(times.ppi, method) for method in options.ppi_methods}
    rows |= {f"DGI, epoch {n}": get(times.ppi_with_dgi, n) for n in options.ppi_epochs}
    harness.print_section(
        "Inductive PPI",
        "Seconds to fit on the 20 training graphs and embed all 24. Each row of DGI is one whole "
        "run on `SERWConv`.",
        ["Method", "Seconds"],
        [[method, harness.figure(seconds)] for method, seconds in rows.items()],
    )


def print_unattributed(get: partial, options: Namespace) -> None:
    rows, models = [], ("LowRankEmbedding", "ProNE")
    for name in options.graphs:
        ours, theirs = (1e3 * get(times.unattributed, method, name) for method in models)
        rows.append([name, harness.figure(ours), harness.with_ratio(theirs, ours)])
    harness.print_section(
        "Without attributes",
        "Milliseconds at 128 columns on one thread, since ProNE's sparse products in SciPy use no "
        "more.",
        ["Graph", *models],
        rows,
    )


def main() -> None:
    parser = ppi.add_options(page.parser(__doc__, GRAPHS, citation.FEW_SEEDS), ppi.OURS)
    parser.add_argument("--batch-epochs", type=int, default=200, help="of the small batches")
    options = page.with_threads(parser).parse_args()
    get = page.timer("embedding-speed", options)
    page.begin(page.timing(options))
    for table in print_citation, print_ppi, print_unattributed, print_small_batches:
        table(get, options)


if __name__ == "__main__":
    main()
