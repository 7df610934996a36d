"""Compares an exported model in C++, through exported_peer.cpp, with the original in PyTorch."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from peer import ROOT

sys.path.append(str(ROOT / "tests/exported/fixtures"))
from reference import Inputs, save_reference

TOLERANCE = 1e-4


def check_import(
    name: str,
    model: torch.nn.Module,
    program: torch.export.ExportedProgram,
    make_inputs: Callable[[int], Inputs],
    learning_rate: float,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        archive, record = Path(folder, "model.pt2"), Path(folder, "record.pt")
        torch.export.save(program, archive)
        save_reference(model, make_inputs, record, learning_rate)
        losses = torch.load(record, mmap=True)["losses"]
        command = [ROOT / "build/dev/tests/interchange/exported_peer", archive, record]
        lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"{name}, whose loss goes from {losses[0]:.3f} to {losses[-1]:.3f}, differs at most by")
    differences = dict(line.split(": ") for line in lines.splitlines())
    print("  " + ", ".join(f"{what} {size}" for what, size in differences.items()), flush=True)
    assert differences and all(float(size) <= TOLERANCE for size in differences.values())
