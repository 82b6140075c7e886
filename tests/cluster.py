"""A real standalone master and two workers on loopback, from the pyspark package."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

ROOT, SPARK_HOME = Path(__file__).parents[1], Path(pyspark.__file__).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port):
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for own in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                own.kill()


class Cluster:
    def __init__(self, folder, url, workers, options):
        self.folder, self.url, self.workers, self.options = folder, url, workers, options

    def executors(self):
        """Oldest first. Workers also start short-lived helpers, which may be gone before they are asked."""
        found = []
        for child in (child for worker in self.workers for child in worker.children()):
            with suppress(psutil.NoSuchProcess):
                if "CoarseGrainedExecutorBackend" in " ".join(child.cmdline()):
                    found.append((child.create_time(), child.pid, child))
        return [child for *_, child in sorted(found)]

    def submit(self, job, *arguments, kill_at=(), on_line=lambda line: None):
        """Returns the report. An executor is killed when a line starts with each of `kill_at` in turn."""
        report, waiting, output = self.folder / "report.json", list(kill_at), []
        command = [SPARK_HOME / "bin/spark-submit", "--master", self.url, "--executor-memory", "1g", *self.options]
        command += ["--conf", "spark.ui.enabled=false", "--conf", "spark.scheduler.minRegisteredResourcesRatio=1"]
        command += ["--conf", "spark.cores.max=2", "--conf", "spark.speculation=true"]
        command += [ROOT / "jobs" / f"{job}.py", *arguments, "--report", report]
        with subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=_env()
        ) as run:
            for line in run.stdout:
                output.append(line)
                on_line(line)
                if waiting and line.startswith(waiting[0]):
                    waiting.pop(0)
                    kill_tree(self.executors()[0])
        assert run.returncode == 0 and not waiting, "".join(output[-60:])
        return json.loads(report.read_text())


def _env():
    return os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": str(SPARK_HOME), "PYSPARK_PYTHON": sys.executable}


@contextmanager
def standalone(folder, archive=None):
    """With an `archive` from scripts/pack, the executors have no other way to mfspark."""
    port, started = free_port(), []
    url, options, env = f"spark://127.0.0.1:{port}", [], _env() | {"SPARK_LOCAL_DIRS": str(folder / "scratch")}
    if archive:
        options = ["--archives", f"{archive}#env", "--conf", "spark.pyspark.python=./env/python"]
        options += ["--conf", f"spark.pyspark.driver.python={sys.executable}"]
        env["MFSPARK_PYTHON"] = os.path.realpath(sys.executable)

    def start(name, *arguments):
        command = [
            SPARK_HOME / "bin/spark-class",
            f"org.apache.spark.deploy.{name}",
            "--host",
            "127.0.0.1",
            "--webui-port",
            0,
        ]
        with open(folder / f"{len(started)}.log", "w") as log:
            started.append(
                psutil.Popen(
                    list(map(str, [*command, *arguments])),
                    stdout=log,
                    stderr=log,
                    env=env | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"},
                )
            )

    try:
        start("master.Master", "--port", port)
        wait_for_port(port)
        for n in range(2):
            start("worker.Worker", "--cores", 1, "--memory", "1g", "--work-dir", folder / f"worker-{n}", url)
        yield Cluster(folder, url, started[1:], options)
    finally:
        for process in started:
            kill_tree(process)
