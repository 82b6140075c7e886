"""Sessions, clocks, memory and tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import SparkSession


def session(cores: int, folder: Path, memory: str = "4g") -> SparkSession:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.master(f"local[{cores}]").config("spark.driver.memory", memory)
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    spark = builder.config(map=settings | {"spark.sql.shuffle.partitions": str(2 * cores)}).getOrCreate()
    spark.sparkContext.setCheckpointDir(str(folder / "checkpoints"))
    return spark


def job(cores: int, *arguments: Any, env: dict[str, str] | None = None) -> dict[str, Any]:
    """Run an mfspark job in a new process. Returns its report, with `wall` seconds and `peak_gb`."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        master = [] if "--master" in arguments else ["--master", f"local[{cores}]"]
        usage = watch([sys.executable, "-m", "mfspark", *arguments, *master, "--report", report, "--quiet"], env)
        return json.loads(report.read_text()) | usage


def isolated(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """Call a function in a new process, so that each library starts cold and alone."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        code = (
            f"import json, sys; from {function.__module__} import {function.__name__} as call; "
            "open(sys.argv[1], 'w').write(json.dumps(call(*json.loads(sys.argv[2]))))"
        )
        usage = watch([sys.executable, "-c", code, result, json.dumps(arguments, default=str)])
        return json.loads(result.read_text()) | usage


def watch(command: Sequence[Any], env: dict[str, str] | None = None) -> dict[str, float]:
    """Memory is the proportional set size of all the command's processes together, mapped files included."""
    began, peak, _ = time.perf_counter(), 0, psutil.cpu_percent()
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), env=os.environ | (env or {}), stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(own.memory_full_info().pss for own in [process, *process.children(recursive=True)])
                )
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(2)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return {"wall": time.perf_counter() - began, "peak_gb": peak / 1e9, "busy": psutil.cpu_percent() / 100}


def show(title: str, rows: list[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[f"{row[n]:.4g}" if isinstance(row.get(n), float) else str(row.get(n, "")) for n in names] for row in rows]
    lines = [names, ["---"] * len(names), *cells]
    print(f"\n{title}\n", *("| " + " | ".join(line) + " |" for line in lines), sep="\n", flush=True)
