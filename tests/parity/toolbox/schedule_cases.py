"""Random and edge settings for every schedule, and PyTorch's rates and betas for them."""

import random
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch.optim import lr_scheduler

Case = dict[str, Any]
RATES = [0.1, 0.003]


def settings(draw: random.Random) -> Iterator[tuple[str, Case]]:
    gamma = draw.choice([1.0, 0.5, draw.random()])
    period, eta_min = draw.choice([1, 2, 7]), draw.choice([0.0, 1e-3])
    yield "StepLR", {"gamma": gamma, "step_size": period}
    yield "MultiStepLR", {"gamma": gamma, "milestones": draw.choices(range(1, 12), k=4)}
    yield "ExponentialLR", {"gamma": gamma}
    line = {"start_factor": gamma, "end_factor": draw.choice([0.0, 1.0, draw.random()])}
    yield "LinearLR", line
    yield "LinearLR", {**line, "total_iters": period}
    yield "CosineAnnealingLR", {"eta_min": eta_min}
    yield "CosineAnnealingLR", {"eta_min": eta_min, "T_max": period}
    restarts = {"eta_min": eta_min, "T_0": period, "T_mult": draw.choice([1, 2, 3])}
    yield "CosineAnnealingWarmRestarts", restarts
    yield "LambdaLR", {}
    cycle = {
        "anneal_strategy": draw.choice(["cos", "linear"]),
        "cycle_momentum": draw.random() < 0.7,
        "div_factor": draw.uniform(2, 30),
        "pct_start": draw.choice([0.0, 0.3, draw.random() / 2]),
        "three_phase": draw.random() < 0.5,
    }
    yield "OneCycleLR", cycle
    yield "OneCycleLR", {**cycle, "max_lr": 0.7}
    plateau = {
        "cooldown": draw.randrange(3),
        "factor": draw.choice([0.01, 0.5]),
        "min_lr": eta_min,
        "mode": draw.choice(["min", "max"]),
        "patience": draw.randrange(3),
        "threshold": draw.choice([0.0, 0.2]),
        "threshold_mode": draw.choice(["rel", "abs"]),
    }
    yield "ReduceLROnPlateau", plateau


def run(name: str, options: Case, scores: list[float], warmup: int) -> list[float]:
    """Rate and first beta of each group at each step. A warm-up is a LinearLR, run first."""
    groups = [{"params": [torch.zeros(1, requires_grad=True)], "lr": rate} for rate in RATES]
    optimizer = torch.optim.Adam(groups)
    length = len(scores) - warmup
    implied: dict[str, Case] = {
        "LinearLR": {"total_iters": length},
        "CosineAnnealingLR": {"T_max": length},
        "OneCycleLR": {"total_steps": length, "max_lr": RATES},
        "LambdaLR": {"lr_lambda": lambda count: (count + 1) ** -0.5},
    }
    schedule = getattr(lr_scheduler, name)(optimizer, **{**implied.get(name, {}), **options})
    ramp = None
    if warmup:
        # The ramp ends at the first rate of the schedule, which need not be the base rate.
        ramp = lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=warmup)

    seen = []
    for step, score in enumerate(scores):
        seen += [v for group in optimizer.param_groups for v in (group["lr"], group["betas"][0])]
        if ramp and step < warmup:
            ramp.step()
        elif name == "ReduceLROnPlateau":
            schedule.step(score)
        elif step + 1 < len(scores):
            schedule.step()
    return seen


def cases() -> Iterator[tuple[Case, list[float]]]:
    draw = random.Random(0)
    for _, steps, warmup in product(range(8), [2, 13, 41], [0, 4]):
        for name, options in settings(draw):
            if warmup and name == "ReduceLROnPlateau":
                continue
            scores = [round(draw.uniform(-1, 2), 1) for _ in range(steps + warmup)]
            case = {"name": name, "options": options, "scores": scores, "warmup": warmup}
            yield case, run(name, options, scores, warmup)
