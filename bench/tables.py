"""The results as Markdown."""

from collections.abc import Iterable, Iterator
from statistics import median

import plan
from measure import Measurement, Results
from plan import CONTENDERS, Contender, Workload

Row = list[str]


def print_table(header: Row, rows: Iterable[Row]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(row)} |")
    print()


def duration(seconds: float) -> str:
    if abs(seconds) < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def step(runs: list[Measurement]) -> float:
    return median(run.step_seconds for run in runs)


def ratios(runs: list[Measurement], others: list[Measurement]) -> list[float]:
    """Step times are compared within a repeat, where they have met the same noise."""
    return [a.step_seconds / b.step_seconds for a, b in zip(runs, others, strict=True)]


def ratio(runs: list[Measurement], others: list[Measurement]) -> float:
    return median(ratios(runs, others))


def ratio_and_range(runs: list[Measurement], others: list[Measurement]) -> str:
    each = ratios(runs, others)
    return "1" if runs is others else f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})"


def start(runs: list[Measurement]) -> float:
    return median(run.start_seconds for run in runs)


def peak(runs: list[Measurement]) -> float:
    return median(run.peak_mb for run in runs)


def spread(runs: list[Measurement]) -> str:
    """The slowest run less the fastest, as a share of the median."""
    times = [run.step_seconds for run in runs]
    return f"{(max(times) - min(times)) / median(times):.0%}" if len(times) > 1 else "-"


def measured_rows(results: Results) -> Iterator[Row]:
    for workload, entrants in results.items():
        fulgur = entrants.get(CONTENDERS["fulgur"])
        for contender, runs in entrants.items():
            yield [
                workload.name,
                contender.title_for(workload),
                duration(step(runs)),
                spread(runs),
                ratio_and_range(runs, fulgur) if fulgur else "-",
                f"{start(runs):.2f} s",
                f"{peak(runs):.0f} MB",
                f"{median(run.loss for run in runs):.4f}",
            ]


def target_rows(workload: Workload, entrants: dict[Contender, list[Measurement]]) -> Iterator[Row]:
    fulgur, tuned, tutorial, lightning = (
        entrants.get(CONTENDERS[name]) for name in ("fulgur", "tuned", "tutorial", "lightning")
    )
    if not fulgur:
        return
    for title, rival, least in (
        ("Speed over Lightning's defaults", lightning, workload.target_over_lightning),
        ("Speed over the tutorial loop", tutorial, workload.target_over_tutorial),
    ):
        if rival and least:
            gain = ratio(rival, fulgur)
            yield [title, f"{gain:.2f}x", f"at least {least:g}x", verdict(gain >= least)]
    if tuned:
        title, excess = "Time over the hand-tuned loop", (ratio(fulgur, tuned) - 1) * step(tuned)
        if workload.name == "trivial":
            most = plan.MOST_OWN_COST_SECONDS
            yield [title, duration(excess), f"at most {duration(most)}", verdict(excess <= most)]
        else:
            share, most = excess / step(tuned), plan.MOST_OWN_COST_SHARE
            yield [title, f"{share:+.1%}", f"at most {most:.0%}", verdict(share <= most)]
    if lightning:
        for title, share, most in (
            ("Start, of Lightning's", start(fulgur) / start(lightning), plan.MOST_START_SHARE),
            ("Peak memory, of Lightning's", peak(fulgur) / peak(lightning), 1),
        ):
            yield [title, f"{share:.0%}", f"under {most:.0%}", verdict(share < most)]


def print_comparison(results: Results) -> None:
    header = ["Step", "Spread", "Time / Fulgur's", "To first step", "Peak memory", "Final loss"]
    print_table(["Workload", "Contender", *header], measured_rows(results))
    targets = [[each.name, *row] for each in results for row in target_rows(each, results[each])]
    if targets:
        print_table(["Workload", "Fulgur", "Measured", "Target", "Verdict"], targets)
