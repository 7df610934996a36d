"""Exports distilgpt2 and tokenizes a text, for the C++ program in this folder."""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
CONTEXT = 128
LEAST_ROWS = 10
MANUAL = sorted((Path(__file__).resolve().parents[2] / "docs").glob("*.md"))


def tokenize(texts: list[str]) -> np.ndarray:
    """Rows of CONTEXT inputs and one more token, the last input's target."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(tokenizer.eos_token.join(texts), verbose=False).input_ids
    starts = range(0, len(tokens) - CONTEXT, CONTEXT)
    return np.array([tokens[start : start + CONTEXT + 1] for start in starts], np.int64)


def export(path: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)
    example = torch.zeros(2, 16, dtype=torch.long)
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    # In training mode, so that the graph has the dropout layers.
    program = torch.export.export(model.train(), (example,), dynamic_shapes=(sizes,))
    torch.export.save(program, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="UTF-8 text; by default, the manual")
    parser.add_argument("--out", type=Path, default=Path("build/lora"), help="default: %(default)s")
    arguments = parser.parse_args()
    try:
        texts = [file.read_text(encoding="utf-8") for file in arguments.files or MANUAL]
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read the text: {error}")
    rows = tokenize(texts)
    if len(rows) < LEAST_ROWS:
        parser.error(f"the text is too short; it needs more than {LEAST_ROWS * CONTEXT} tokens")

    arguments.out.mkdir(parents=True, exist_ok=True)
    np.save(arguments.out / "tokens.npy", rows)
    export(arguments.out / "distilgpt2.pt2")
    print(f"Wrote the model and {len(rows)} rows of {CONTEXT} tokens to {arguments.out}")


if __name__ == "__main__":
    main()
