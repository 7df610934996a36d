"""Fails unless Fulgur's metrics equal torchmetrics', and its schedules PyTorch's."""

import json
import math
import subprocess
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import metric_cases
import schedule_cases
import torch

PROGRAM = Path(__file__).resolve().parents[3] / "build/dev/tests/parity/toolbox_parity"
# torchmetrics computes in float, and PyTorch's schedules in double.
METRIC_TOLERANCE, SCHEDULE_TOLERANCE = 1e-5, 1e-12


def distance(ours: list[float | None], theirs: list[float]) -> float:
    """The largest difference, relative for values above 1. JSON gives NaN as None."""
    if [value is None for value in ours] != [math.isnan(value) for value in theirs]:
        return math.inf
    pairs = zip(ours, theirs, strict=True)
    return max((abs(a - b) / max(abs(b), 1) for a, b in pairs if a is not None), default=0)


def main() -> int:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    expected = [*metric_cases.cases(), *schedule_cases.cases()]
    given = json.dumps([case for case, _ in expected])
    done = subprocess.run(PROGRAM, input=given, stdout=subprocess.PIPE, text=True, check=True)

    gaps = defaultdict(list)
    problems = []
    for (case, theirs), ours in zip(expected, json.loads(done.stdout), strict=True):
        gaps[case["name"]].append(gap := distance(ours, theirs))
        if gap > (METRIC_TOLERANCE if "batches" in case else SCHEDULE_TOLERANCE):
            title = f"{case['name']} {case.get('kind', '')} {case['options']}"
            problems.append(f"{title}: Fulgur has {ours[:6]}, Python {theirs[:6]}")

    print(f"{'':<30}{'cases':>6}{'largest difference':>20}")
    for name, found in gaps.items():
        print(f"{name:<30}{len(found):>6}{max(found):>20.1e}")
    print(*problems or [f"All {len(expected)} cases agree."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
