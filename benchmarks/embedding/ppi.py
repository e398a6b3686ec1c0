"""Inductive PPI: fit on the 20 training graphs, and label the others."""

from argparse import ArgumentParser

from benchmarks import harness
from benchmarks.embedding import page, scores

OURS = ("LowRankEmbedding", "LowRankEmbedding(2048)", "LowRankEmbedding(nonlinear=False)")
COMPARED = (*OURS, "Smoothed SVD", "Attributes")


def add_options(parser: ArgumentParser, methods: tuple[str, ...]) -> ArgumentParser:
    parser.add_argument("--ppi-methods", nargs="*", choices=methods, default=methods, help="to run")
    parser.add_argument("--ppi-epochs", nargs="+", type=int, default=[1, 20], help="of DGI")
    return parser


def main() -> None:
    options = add_options(harness.argument_parser(__doc__), COMPARED).parse_args()
    results, checks = harness.Results("embedding-ppi", options), sorted(set(options.ppi_epochs))
    rows = {
        method: page.get(results, options, scores.ppi, method) for method in options.ppi_methods
    }
    trained = page.get(results, options, scores.ppi_with_dgi, checks)
    rows |= {f"DGI, epoch {epoch}": row for epoch, row in zip(checks, trained, strict=True)}
    page.begin(
        "PPI has 50 attributes and 121 labels. This copy was rebuilt from its upstream sources and "
        "its labels differ a little from the official ones, so compare these scores only with each "
        "other. DGI's published score is 63.8 (quoted from Veličković et al., 2019).",
        "DGI has its published encoder for PPI, untuned: three mean-pooling layers of 512 channels "
        'with skip connections, on `SERWConv`. "Attributes" is `x` with unit rows, and "Smoothed '
        "SVD\" sums hops 1 to 8 of GCN's matrix over those.",
    )
    harness.print_section(
        "Inductive PPI",
        "Micro-F1 of logistic regression at `C = 1` on standardised columns, after one fit on the "
        "20 training graphs. The validation graphs chose the defaults of the non-linear form.",
        ["Method", "Validation", "Test"],
        [[method, *(f"{value:.1f}" for value in row)] for method, row in rows.items()],
    )


if __name__ == "__main__":
    main()
