"""Draws each contender's speed as a multiple of the slowest one's, one panel for a workload."""

from html import escape

from measure import Measurement, Results
from plan import Contender, Workload
from tables import duration, step

PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE, MARGIN = 470, 230, 130, 22, 16
STYLE = """<style>
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .faint { fill: #59636e }
</style>"""


def text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(content)}</text>'


def panel(workload: Workload, entrants: dict[Contender, list[Measurement]]) -> list[str]:
    times = {contender: step(runs) for contender, runs in entrants.items()}
    shapes = [text(LABEL_WIDTH, 14, workload.name, "strong")]
    for line, (contender, seconds) in enumerate(times.items(), start=1):
        ours = contender.loop == "fulgur"
        y, width = line * LINE, BAR_WIDTH * min(times.values()) / seconds
        figures = f"{max(times.values()) / seconds:.1f}\N{MULTIPLICATION SIGN}, {duration(seconds)}"
        shapes += [
            text(LABEL_WIDTH - 8, y + 12, contender.title_for(workload), "strong" * ours, "end"),
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width:.1f}" height="16" rx="2" '
            f'fill="{"#e8890c" if ours else "#afb8c1"}"/>',
            text(LABEL_WIDTH + width + 6, y + 12, figures, "strong" if ours else "faint"),
        ]
    return shapes


def draw(results: Results, threads: int) -> str:
    title = f"Speed over the slowest contender, and time per step (CPU threads: {threads})"
    shapes = [text(MARGIN, MARGIN + 10, title, "strong")]
    workloads = [workload for workload in results if workload.name != "trivial"]
    top = MARGIN + LINE
    for first in range(0, len(workloads), 2):
        pair = workloads[first : first + 2]
        for column, workload in enumerate(pair):
            shapes.append(f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {top})">')
            shapes += [*panel(workload, results[workload]), "</g>"]
        top += LINE * (1 + max(len(results[workload]) for workload in pair)) + MARGIN
    width = 2 * (PANEL_WIDTH + MARGIN)
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}">'
    background = f'<rect width="{width}" height="{top}" rx="6" fill="#fff"/>'
    return "\n".join([opening, STYLE, background, *shapes, "</svg>\n"])
