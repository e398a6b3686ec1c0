"""The time to fit and embed the same number of entries, spread over ever more columns."""

from benchmarks import harness
from benchmarks.embedding import page, times

TIMED = ("LowRankEmbedding", "EmbeddingPropagation")
# How many columns each word is split over, and how many there are in all if not just those.
LAYOUTS = {
    "As given": (1, None),
    "Each word split over 10 columns": (10, None),
    "Hashed into a million columns": (1, 10**6),
    "Split and hashed": (10, 10**6),
}


def main() -> None:
    parser = page.with_threads(page.parser(__doc__, ("Cora", "PubMed")))
    parser.add_argument("--pieces", type=int, default=200, help="graphs that Cora is cut into")
    options = parser.parse_args()
    get = page.timer("embedding-wide", options)
    columns = [(method, name) for method in TIMED for name in options.graphs]
    page.begin(page.timing(options))
    harness.print_section(
        "One graph",
        "Seconds to fit and embed the same entries, as a sparse `x`, in more columns. A column "
        "with entries has to be given a direction, and `EmbeddingPropagation` stores a table row "
        "even for an empty one.",
        ["Columns", *map(", ".join, columns)],
        [
            [label, *(f"{get(times.wide, *column, *layout):.2f}" for column in columns)]
            for label, layout in LAYOUTS.items()
        ],
    )
    harness.print_section(
        "Many small graphs",
        f"Seconds for `LowRankEmbedding` on a list of {options.pieces} graphs, which are Cora's "
        "nodes in consecutive runs with the edges inside each.",
        ["Columns", "Fit", "Embed one by one"],
        [
            [label, *(f"{each:.2f}" for each in get(times.wide_stream, options.pieces, *layout))]
            for label, layout in LAYOUTS.items()
        ],
    )


if __name__ == "__main__":
    main()
