"""All results on one screen."""

from collections import Counter, defaultdict
from typing import Any

Row = dict[str, Any]
WAYS, DTYPES = ("default", "torch", "triton", "compiled"), ("float32", "autocast")
MOST_ERRORS = 4


def summarise(rows: list[Row], outcomes: dict[str, int | None]) -> str:
    by_step: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_step["errors" if "error" in row else row["step"]].append(row)
    machine, right = by_step["machine"][0], Counter(row["way"] for row in by_step["values"])
    lines = [
        f"{machine['gpu'] or machine['cpu']}, torch {machine['torch']}, commit {machine['commit']}",
        *["Every size was a toy's, whatever its name."] * machine.get("toy", False),
        "Right values: " + (", ".join(f"{n} on {way}" for way, n in right.items()) or "none"),
        "Speed over eager PyG in float32 / under autocast, and the share of its memory in float32.",
        "The peer of SERWConv and MERGCN is GAT.",
        *_timings(by_step["timings"]),
        *_methods(by_step["methods"]),
    ]
    if absent := [row["name"] for row in by_step["absent"]]:
        lines.append(f"Skipped, as they are not under --root: {', '.join(absent)}")
    for row in by_step["errors"][:MOST_ERRORS]:
        lines.append(f"FAILED {row['name']}, {row['size']}, {row['way']}: {row['error']}")
    if (more := len(by_step["errors"]) - MOST_ERRORS) > 0:
        lines.append(f"FAILED {more} more: see gpu.jsonl")
    lines += [f"FAILED step '{name}' with status {s}" for name, s in outcomes.items() if s]
    if late := [name for name, status in outcomes.items() if status is None]:
        lines.append(f"Ran out of time: {', '.join(late)}")
    return "\n".join(lines)


def _timings(rows: list[Row]) -> list[str]:
    found = {(row["name"], row["size"], row["way"], row["dtype"]): row for row in rows}

    def cell(*key: str) -> str:
        runs = [found.get((*key, dtype)) for dtype in DTYPES]
        speeds = [format(row["PyG's ms"] / row["ms"], ".2f") if row else "-" for row in runs]
        share = format(runs[0]["MiB"] / runs[0]["PyG's MiB"], "4.0%") if runs[0] else ""
        return f"{' / '.join(speeds)} {share}".ljust(19)

    jobs = dict.fromkeys(key[:2] for key in found)
    lines = [
        f"{name:16}{size:12}" + "".join(cell(name, size, w) for w in WAYS) for name, size in jobs
    ]
    return [line.rstrip() for line in [" " * 28 + "".join(way.ljust(19) for way in WAYS), *lines]]


def _methods(rows: list[Row]) -> list[str]:
    cells: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        score = f" ({row['score']:.1f})" if "score" in row else ""
        cells[f"{row['name']}, {row['way']}"].append(f"{row['size']} {row['s']:.2f} s{score}")
    return [f"{name}: {', '.join(each)}" for name, each in cells.items()]
