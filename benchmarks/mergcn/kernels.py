"""Trains on Planetoid and PPI with each kernel that the device has, for its score and wall time."""

import dataclasses

from benchmarks import harness
from benchmarks.mergcn.settings import read_settings
from benchmarks.mergcn.tasks import PLANETOID
from benchmarks.mergcn.training import train
from pyg_mer import use_kernel

KERNELS = {"cpu": ["numba", "torch"], "cuda": ["torch", "triton"]}


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--datasets", nargs="+", default=[*PLANETOID, "PPI"])
    parser.add_argument("--epochs", type=int, help="by default those of the recipe")
    options = parser.parse_args()
    results, kernels = harness.Results("mergcn-kernels", options), KERNELS[options.device.type]

    def measure(dataset: str, name: str, kernel: str) -> str:
        (settings,), runs = read_settings(dataset, "heads"), []
        brief = dataclasses.replace(settings, epochs=settings.validate_every)
        settings = dataclasses.replace(settings, epochs=options.epochs or settings.epochs)
        where = (0, options.root, options.device)
        with use_kernel(kernel):
            train(dataset, name, brief, *where)  # It loads the data and compiles.
            seconds = harness.seconds(
                lambda: runs.append(train(dataset, name, settings, *where)), options.device
            )
        return f"{runs[0]['test']:.1f} in {seconds:.1f} s, {runs[0]['epochs']} epochs"

    rows = [
        [*job, *(results.get([*job, k, options.epochs], measure, *job, k) for k in kernels)]
        for job in ((dataset, name) for dataset in options.datasets for name in ("rw", "GAT"))
    ]
    harness.print_table(["Data", "Model", *kernels], rows)


if __name__ == "__main__":
    main()
