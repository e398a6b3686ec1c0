"""The Markdown that the scripts print, and the sentences that several of them need."""

import numpy as np

SOURCE = (
    'Jianjin Deng, "Machine Learning with Graphs", PhD thesis, The University of Texas at '
    "Arlington, May 2021"
)
DRAWS = (
    "Labels are drawn uniformly, and again until every class has one. All methods see the same "
    "draws. Scores are in percent, on the other nodes."
)
CHOSEN = (
    "Our defaults are the same for every data set, but were chosen on other draws of these same "
    "sets, so they are not results on unseen data."
)
THREE_SCORES = "Cells are accuracy / balanced accuracy / mean average precision."


def print_protocol(*sentences: str) -> None:
    print(*sentences, end="\n\n")


def means(scores: np.ndarray, measures: int = 3) -> str:
    """The first measures of rows of `score`, averaged."""
    return " / ".join(map("{:.1f}".format, scores[..., :measures].reshape(-1, measures).mean(0)))


def standard_error(runs: np.ndarray) -> np.ndarray:
    return runs.std(0, ddof=1) / len(runs) ** 0.5
