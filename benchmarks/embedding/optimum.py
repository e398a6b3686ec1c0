"""The certified nuclear-norm optimum beside the thesis's Sylvester iteration."""

import scipy.linalg
import torch
from torch import Tensor

from benchmarks import harness
from pyg_mer import LowRankEmbedding

THESIS_WIDTHS = {"Cora": 100, "CiteSeer": 100, "PubMed": 400, "Wiki": 400}


def sylvester_iteration(gram: Tensor, similarity: Tensor, weight: float, steps: int) -> Tensor:
    """Algorithm 1 of the thesis, from `X^T X` and `X^T M X`."""
    inverse = gram.inverse()
    z = inverse @ similarity @ inverse
    for _ in range(steps):
        u, s, _ = torch.linalg.svd(z)
        root = u * s @ u.T
        sides = root @ gram, weight / 2 * inverse, root @ similarity @ inverse
        z = torch.from_numpy(scipy.linalg.solve_sylvester(*(side.numpy() for side in sides)))
    return z


def main() -> None:
    options = harness.argument_parser(__doc__).parse_args()
    rows = []
    for name, width in THESIS_WIDTHS.items():
        data = harness.load(name, options.root)[0].to(options.device)
        ours = LowRankEmbedding(width, readout="thesis").fit(data).solution
        gram, b = ours.gram.diag().cpu(), ours.similarity.cpu()
        z = sylvester_iteration(gram, b, ours.penalty_weight, steps=20)
        fit = (z * (gram @ z @ gram - 2 * b)).sum()
        theirs = float(fit + ours.penalty_weight * torch.linalg.svdvals(z).sum())
        figures = f"{ours.objective:.5f}", f"{ours.duality_gap:.0e}", ours.iterations
        rows.append([name, *figures, f"{theirs:.5f}"])
    header = ["Graph", "J(Z) - J(0)", "Duality gap", "ADMM steps", "After 20 Sylvester steps"]
    harness.print_table(header, rows)


if __name__ == "__main__":
    main()
