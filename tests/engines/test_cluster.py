"""The short form of scripts/cluster-test."""

import numpy as np
from cluster import standalone

from support import Saved, planted, write


def test_a_routed_fit_survives_a_killed_executor(job, tmp_path):
    source = write(planted(2000, 300, density=0.1)[0], tmp_path / "in.parquet")
    job("als", input=source, output=tmp_path / "local", rank=8, reg=1, max_iter=4, tol=0)
    options = ["--input", source, "--output", tmp_path / "model", "--rank", 8, "--reg", 1, "--max-iter", 4, "--tol", 0]
    with standalone(tmp_path) as cluster:
        cluster.submit("als", *options, "--exchange", "routed", "--blocks", 2, kill_at=["sweep 2/"])
    np.testing.assert_allclose(Saved.at(tmp_path / "model").scores, Saved.at(tmp_path / "local").scores, atol=1e-3)
