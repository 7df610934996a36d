"""Trains every case in Fulgur and in Lightning, and fails unless the results agree."""

import csv
import json
import logging
import math
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import lightning_side
import torch
from cases import CASES, Case

PROGRAM = Path(__file__).resolve().parents[2] / "build/dev/tests/parity/parity"
TOLERANCE = 1e-4
KINDS = ["counts", "logged rows", "final metrics", "weights", "predictions"]

Result = dict[str, Any]
Values = dict[str, list[float]]


def train_in_fulgur(cases: list[Case], folder: Path) -> list[Result]:
    settings = json.dumps([asdict(case) for case in cases])
    done = subprocess.run(PROGRAM, input=settings, capture_output=True, text=True, cwd=folder)
    if done.returncode != 0:
        sys.exit(f"{PROGRAM} failed:\n{done.stderr}")
    return list(json.loads(done.stdout))


def logged_rows(result: Result) -> Values:
    rows = defaultdict(list)
    with (Path(result["run_dir"]) / "metrics.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            epoch, step = row.pop("epoch"), row.pop("step")
            for name, text in row.items():
                if text:
                    rows[f"{name} at epoch {epoch}, step {step}"].append(float(text))
    return rows


def values_by_kind(result: Result) -> dict[str, Values]:
    return {
        "counts": {name: [result[name]] for name in ("global_step", "epochs")},
        "logged rows": logged_rows(result),
        "final metrics": {name: [value] for name, value in result["metrics"].items()},
        "weights": result["weights"],
        "predictions": {f"batch {i}": part for i, part in enumerate(result["predictions"])},
    }


def in_fulgur_terms(case: Case, lightning: Result) -> dict[str, Values]:
    """Lightning's values, with the deliberate differences of docs/lightning.md applied."""
    values = values_by_kind(lightning)
    if case.manual:
        # Lightning counts a step for each of the two optimizers.
        values["counts"]["global_step"][0] /= 2
    if lightning["stopped_inside_epoch"]:
        # Lightning counts the epoch that it did not finish.
        values["counts"]["epochs"][0] -= 1
    # Lightning puts a test after the last step, and Fulgur beside it.
    last = lightning["global_step"] - 1
    values["logged rows"] = {
        name.replace(f"step {last + 1}", f"step {last}") if name.startswith("test_") else name: row
        for name, row in values["logged rows"].items()
    }
    return values


def distance(ours: list[float], theirs: list[float]) -> float:
    """The largest difference; infinite for a value that is missing or NaN."""
    if len(ours) != len(theirs):
        return math.inf
    gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
    return math.inf if any(map(math.isnan, gaps)) else max(gaps)


def report(case: Case, fulgur: Result, lightning: Result) -> list[str]:
    """Prints a line of the table, and returns what is beyond the tolerance."""
    ours, theirs = values_by_kind(fulgur), in_fulgur_terms(case, lightning)
    cells, problems = [], []
    for kind in KINDS:
        gaps = []
        for name in sorted(ours[kind].keys() | theirs[kind].keys()):
            a, b = ours[kind].get(name, []), theirs[kind].get(name, [])
            gaps.append(distance(a, b))
            if gaps[-1] > TOLERANCE:
                problems.append(f"{case.name}: {name}: Fulgur has {a[:3]}, Lightning {b[:3]}")
        cells.append(f"{max(gaps):.1e}" if gaps else "-")
    print_line(case.name, fulgur["global_step"], cells, "DIFFERS" if problems else "agrees")
    return problems


def print_line(title: str, steps: object, cells: list[str], verdict: str) -> None:
    print(f"{title:<26}{steps:>6}{''.join(f'{cell:>15}' for cell in cells)}  {verdict}".rstrip())


def main() -> int:
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(1)
    # A comparison that let this one through would prove nothing.
    control = replace(CASES[0], name="control: lr 1% off", lr=CASES[0].lr * 1.01)

    with tempfile.TemporaryDirectory() as folder:
        *ours, our_control = train_in_fulgur([*CASES, control], Path(folder))
        theirs = [lightning_side.train(case, Path(folder)) for case in CASES]
        print_line("largest differences", "steps", KINDS, "")
        problems = []
        for case, fulgur, lightning in zip(CASES, ours, theirs, strict=True):
            problems += report(case, fulgur, lightning)[:5]
        if not report(control, our_control, theirs[0]):
            problems.append("the control agrees, but must differ")

    print(*problems or [f"All {len(CASES)} cases agree to {TOLERANCE:g}."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
