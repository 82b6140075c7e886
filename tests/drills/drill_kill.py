"""SIGKILL at 50 random moments of a retrain. Run with scripts/kill-test."""

import random
import subprocess
import sys
import time
from collections import Counter

import psutil
from cluster import kill_tree

import mfspark
from support import planted, write

KILLS = 50


def test_the_current_version_always_opens_whole(spark, job, tmp_path):
    source, store = write(planted(3000, 300, density=0.1)[0], tmp_path / "in.parquet"), tmp_path / "store"
    options = {"input": source, "store": store, "rank": 8, "max_iter": 3, "keep": 1}
    flags = [str(word) for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    job("retrain", **options)

    def start(run_id, marker):
        """A run that has just printed `marker`."""
        run = psutil.Popen(
            [sys.executable, "-m", "mfspark", "retrain", *flags, "--run-id", run_id], stderr=subprocess.PIPE, text=True
        )
        next(line for line in run.stderr if line.startswith(marker))
        return run, time.perf_counter()

    # Start-up writes nothing and publishing is brief, so most moments are drawn from after the last gate.
    spans, chance, outcomes = {}, random.Random(0), Counter()
    for marker in "Plan:", "Gate regression":
        run, began = start(marker, marker)
        next(line for line in run.stderr if line.startswith("Published"))
        spans[marker] = 1.3 * (time.perf_counter() - began)
        assert run.wait() == 0
    for night in range(KILLS):
        before, marker = mfspark.load(spark, store).version, "Gate regression" if night % 4 else "Plan:"
        run, _ = start(f"night-{night}", marker)
        time.sleep(chance.uniform(0, spans[marker]))
        kill_tree(run)
        model, folders = mfspark.load(spark, store), len(list((store / "versions").iterdir()))
        assert model.user_factors.count() == 3000
        outcomes["published" if model.version != before else "mid-write" if folders > 2 else "before any write"] += 1
        assert job("retrain", **options, run_id=f"night-{night}")["published"] == (model.version == before)
    print(f"\n{dict(outcomes)}")
    assert len(outcomes) == 3
