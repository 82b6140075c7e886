"""Models and stores that a release wrote must open, whole, in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import Saved, blended_scores, planted, read, stacked, write

FORMATS = sorted((Path(__file__).parent / "released").iterdir())
ROWS = planted(60, 20, density=0.6)[0]
"""What they were all trained on."""


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_old_store_serves_and_retrains(job, folder, tmp_path):
    store, source = shutil.copytree(folder / "store", tmp_path / "store"), write(ROWS, tmp_path / "in.parquet")
    current = json.loads(max((store / "commits").iterdir()).read_text())["current"]
    job("recommend", model=store, history=source, refresh=True, by="rating", output=tmp_path / "lists")
    lists, scores = read(tmp_path / "lists"), Saved.at(store / "versions" / current).scores
    np.testing.assert_allclose(lists["score"], scores[lists["user"], lists["item"]], atol=0.02)
    report = job("retrain", input=source, store=store, rank=3)
    assert (report["start"], report["previous_version"]) == ("warm", current)
    assert "regression" in [gate["name"] for gate in report["gates"]]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("kind", ["pca", "svd"])
def test_an_old_decomposition_transforms(job, folder, tmp_path, kind):
    job("transform", model=folder / kind, input=write(ROWS, tmp_path / "in.parquet"), output=tmp_path / "out")
    units = 1 if kind == "pca" else read(folder / kind / "spectrum")["singular_value"].to_numpy()
    expected = stacked(read(folder / kind / ("scores" if kind == "pca" else "u"), "id")) * units
    np.testing.assert_allclose(stacked(read(tmp_path / "out", "user"), "scores"), expected, atol=1e-9)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_old_store_gives_the_lists_that_it_gave(job, folder, tmp_path):
    job("recommend", model=folder / "store", history=write(ROWS, tmp_path / "in.parquet"), output=tmp_path / "lists")
    model, lists = max((folder / "store/versions").iterdir()), read(tmp_path / "lists")
    scores = Saved.at(model).scores if folder.name == "format-1" else blended_scores(model, ROWS)
    np.testing.assert_allclose(lists["score"], scores[lists["user"], lists["item"]], atol=1e-5)
