"""Logs to an MLflow server on loopback, and reads the runs back over its REST API."""

import json
import os
import tempfile
import urllib.request
from typing import Any
from urllib.parse import urlencode

import yaml
from tracked_run import get, server, train


def check(address: str, folder: str) -> None:
    api = f"{address}/api/2.0/mlflow"

    def ask(path: str, **query: str) -> Any:
        return json.loads(get(f"{api}/{path}?{urlencode(query)}"))

    def by_key(entries: list[dict[str, Any]]) -> dict[str, Any]:
        return {entry["key"]: entry["value"] for entry in entries}

    run_dir, messages = train(folder, address)
    # The server refuses the name "../refused", and nothing else.
    assert messages.count("could not be sent") == 1, messages
    assert "1 values could not be sent: HTTP 400" in messages, messages

    experiment = ask("experiments/get-by-name", experiment_name="a & b")["experiment"]
    query = json.dumps({"experiment_ids": [experiment["experiment_id"]]}).encode()
    request = urllib.request.Request(
        f"{api}/runs/search", query, {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=30) as reply:
        failed, run = json.load(reply)["runs"]
    assert failed["info"]["status"] == "FAILED"
    assert (run["info"]["status"], run["info"]["run_name"]) == ("FINISHED", "tracked")
    assert by_key(run["data"]["tags"])["team"] == "vision"

    metrics = by_key(run["data"]["metrics"])
    assert [metrics[f"wide/{i}"] for i in range(1200)] == list(range(1200))
    assert (metrics["tested"], metrics["__b__größe"], metrics["not_a_number"]) == (0.25, 1, "NaN")
    history = ask(
        "metrics/get-history", run_id=run["info"]["run_id"], metric_key="square", max_results="99"
    )
    points = {(point["step"], point["value"]) for point in history["metrics"]}
    assert points == {(step, step * step) for step in range(10)}, points

    name = 'größe: "x"\u2028\ufffd'
    expected = {"lr": "0.5", "on": "true", "layers": "[4, 2]", "name": name, "long": "x" * 6000}
    expected |= {f"many/{i}": str(i) for i in range(130)}
    assert by_key(run["data"]["params"]) == expected
    assert yaml.safe_load((run_dir / "hparams.yaml").read_text())["name"] == name


def main() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    command = ["mlflow", "server", "--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1"]
    with tempfile.TemporaryDirectory() as folder, server(command, folder, "/health") as address:
        check(address, folder)
    print("MLflow has every metric, hyperparameter, tag and status.")


if __name__ == "__main__":
    main()
