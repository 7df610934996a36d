"""One measurement of a Python contender, started by run.py: job.json in, result.json out."""

import json
import os
import time
from pathlib import Path

import torch
from python_job import Job
from tensor_file import read_tensor


def train_in_pytorch(job: Job) -> None:
    loader = job.loader()
    optimizer = torch.optim.Adam(job.network.parameters(), job.learning_rate)
    while True:
        for x, y in loader:
            job.tick()
            optimizer.zero_grad()
            job.network(x, y).backward()
            optimizer.step()
            if job.steps == job.total_steps:
                return


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    request = json.loads(Path("job.json").read_text())
    job = Job(request)
    if request["loop"] == "pytorch":
        train_in_pytorch(job)
    else:
        # Here, so that the plain loop does not pay for importing Lightning.
        from lightning_loops import train_in_lightning

        train_in_lightning(job, fastest=request["loop"] == "barebones")
    if os.environ.get("LOCAL_RANK", "0") != "0":
        return
    result = {"ended_at": time.monotonic(), "peak_mb": peak_megabytes(), "steps": job.steps}

    data = Path(request["data"])
    with torch.no_grad():
        result["loss"] = job.network(
            read_tensor(data / "probe_x"), read_tensor(data / "probe_y")
        ).item()
    Path("result.json").write_text(json.dumps(result | job.moments))


if __name__ == "__main__":
    main()
