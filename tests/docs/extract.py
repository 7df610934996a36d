"""Usage: extract.py OUTPUT. Joins the manual's C++ into one file, by the rules in README.md."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from pages import PAGES, Block, blocks_of

MAIN = re.compile(r"int main\(")
HEADER = re.compile(r"// (\w+\.h)")
MEMBER = re.compile(r"\S.*\boverride\b")
TYPE = re.compile(r"(struct|class|enum|template|namespace|TORCH_MODULE)\b")
FUNCTION = re.compile(r"(?!(?:if|for|while|switch)\b)[\w:<>,&* ]+ \w+\([^{};]*\) \{")


def is_cpp(block: Block) -> bool:
    if block.language in ("c++", "cc", "cxx", "c", "h", "hpp"):
        raise SystemExit(f"{block.page}:{block.first_line - 1}: mark this block as cpp")
    return block.language == "cpp"


def source(block: Block) -> str:
    """The block's lines at their place on the page. Its includes go to the top of the file."""
    lines = ["" if line.startswith(("#include", "#pragma once")) else line for line in block.lines]
    return "\n".join([f'#line {block.first_line} "{block.page}"', *lines])


def headers_among(blocks: list[Block]) -> dict[str, Block]:
    """By the line that includes them."""
    named = [(HEADER.fullmatch(block.lines[0]), block) for block in blocks]
    return {f'#include "{name[1]}"': block for name, block in named if name}


def includes(block: Block, headers: dict[str, Block]) -> Iterator[str]:
    for offset, line in enumerate(block.lines):
        if line.startswith("#include") and line not in headers:
            yield f'#line {block.first_line + offset} "{block.page}"\n{line}'


def paragraphs(block: Block) -> Iterator[Block]:
    lines = block.lines
    starts = [i for i in range(1, len(lines)) if not lines[i - 1] and lines[i][:1].strip()]
    for start, end in pairwise([0, *starts, len(lines)]):
        yield replace(block, first_line=block.first_line + start, lines=lines[start:end])


def is_declaration(paragraph: Block) -> bool:
    code = " ".join(line for line in paragraph.lines if not line.startswith(("//", "#")))
    return bool(TYPE.match(code) or FUNCTION.match(code))


def program(block: Block, headers: dict[str, Block], space: str, number: int) -> str:
    # Only the real main may end without a return.
    lines = list(block.lines)
    start = next(i for i, line in enumerate(lines) if MAIN.match(line))
    end = next(i for i in range(start, len(lines)) if re.fullmatch(r"}.*|int main.*}", lines[i]))
    lines[end] = "return 0; }".join(lines[end].rsplit("}", 1))
    parts = [*(headers[line] for line in lines if line in headers), replace(block, lines=lines)]
    entry = f'const manual::Program registered("{block.page.name} {number}", main);'
    return "\n".join([f"namespace {space}_program_{number} {{", *map(source, parts), entry, "}"])


def fragments(blocks: list[Block], space: str) -> str:
    """Each block opens a scope inside the one before: it sees earlier names and may hide them."""
    declarations, statements = [], []
    for block in blocks:
        declarations.append(f"namespace line_{block.first_line} {{")
        statements.append("{")
        if any(map(MEMBER.match, block.lines)):
            declarations.append(f"struct Members : Model {{\n{source(block)}\n}};")
            declarations.append("void link() { Members(); }")
            continue
        for paragraph in paragraphs(block):
            (declarations if is_declaration(paragraph) else statements).append(source(paragraph))
    closing = "}" * len(blocks)
    function = ["struct Page : Scene { void link(); };", "void Page::link() {", *statements]
    return "\n".join(
        [f"namespace manual::{space} {{", *declarations, *function, closing, "}", closing, "}"]
    )


def main() -> None:
    head, body = ['#include "docs/prelude.h"', '#include "docs/program.h"'], []
    for page in PAGES:
        space = "page_" + re.sub(r"\W", "_", page.stem)
        blocks = list(filter(is_cpp, blocks_of(page)))
        programs = [block for block in blocks if any(map(MAIN.match, block.lines))]
        headers = headers_among(blocks)
        head += [line for block in blocks for line in includes(block, headers)]
        body += [program(block, headers, space, number) for number, block in enumerate(programs)]
        body.append(fragments([block for block in blocks if block not in programs], space))
    last = "int main(int argc, char** argv) { return manual::Program::run(argc, argv); }\n"
    Path(sys.argv[1]).write_text("\n".join([*head, *body, last]))


if __name__ == "__main__":
    main()
