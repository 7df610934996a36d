"""The manual's pages and their fenced blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"([ >]*)(`{3,}|~{3,})\s*([^`\s]*)[^`]*")


@dataclass
class Block:
    page: Path
    language: str
    first_line: int
    lines: list[str]


def blocks_of(page: Path) -> list[Block]:
    """Those in lists and quotations too, without their margin."""
    blocks: list[Block] = []
    margin, fence = 0, ""
    for number, line in enumerate(page.read_text().splitlines(), 1):
        if fence and line[margin:].strip() == fence:
            fence = ""
        elif fence:
            blocks[-1].lines.append(line[margin:])
        elif opening := FENCE.fullmatch(line):
            margin, fence = len(opening[1]), opening[2]
            blocks.append(Block(page, opening[3].lower(), number + 1, []))
    if fence:
        raise SystemExit(f"{page}:{blocks[-1].first_line - 1}: this block is never closed")
    return blocks
