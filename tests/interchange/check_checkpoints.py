# builds: job
"""Opens a new checkpoint and the frozen one with the safetensors package, as the docs say to."""

import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open

ROOT = Path(__file__).resolve().parents[2]
LAST = "fulgur_logs/version_0/checkpoints/last.ckpt"


def load(path):
    model = torch.nn.ModuleDict()
    convolutions = torch.nn.Conv2d(1, 3, 2), torch.nn.BatchNorm2d(3), torch.nn.Conv2d(3, 5, 2)
    model.update({"body": torch.nn.Sequential(*convolutions), "head": torch.nn.Linear(20, 1)})
    with safe_open(path, "pt") as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        state = json.loads(file.metadata()["state"])
    model.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("fulgur/")})
    return model, state


def main():
    with tempfile.TemporaryDirectory() as root:
        job = [ROOT / "build/dev/tests/run_job", root, "channels_last=1"]
        outcome = subprocess.run(job, capture_output=True, text=True, check=True).stdout
        model, state = load(Path(root, LAST))
    in_cpp = [float.fromhex(word) for word in outcome.splitlines()[-1].split()]
    in_python = torch.cat([x.double().flatten() for x in [*model.parameters(), *model.buffers()]])
    assert in_python.tolist() == in_cpp
    assert state["progress"]["global_step"] == 18
    assert load(ROOT / "tests/checkpoint/format1" / LAST)[1]["progress"]["global_step"] == 9
    print("safetensors opens both checkpoints, and the weights are those that C++ ended with.")


if __name__ == "__main__":
    main()
