"""Runs jobs in weights_peer.cpp."""

import json
import subprocess
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]


def like(tensor):
    """What the peer needs to make a buffer for this tensor."""
    dtype, layout = (str(x).removeprefix("torch.") for x in (tensor.dtype, tensor.layout))
    return [dtype, list(tensor.shape), layout]


class Peer:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.process = subprocess.Popen(
            [ROOT / "build/dev/tests/interchange/weights_peer"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def attempt(self, model, images=None, **job):
        if images is not None:
            torch.save({"images": images}, self.folder / "images.pt")
            job["images"] = {"like": like(images), "path": self.folder / "images.pt"}
        print(json.dumps({"model": model, **job}, default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def run(self, model, **job):
        result = self.attempt(model, **job)
        assert "error" not in result, result["error"]
        return result


def distance(result, logits):
    """The largest difference between the peer's logits and these."""
    theirs = torch.tensor(result["logits"], dtype=torch.double)
    return (theirs - logits.detach().flatten().double()).abs().max().item()
