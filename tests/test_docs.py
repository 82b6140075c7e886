"""The docs' examples run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import mfspark
from mfspark.cli.bookshop import bookshop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Python blocks, and the mfspark lines of shell blocks."""
    blocks = re.findall(r"```(bash|python)\n(.*?)```", page.read_text(), re.DOTALL)
    return [(language, code) for language, code in blocks if language == "python" or "mfspark " in code]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(spark, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(bookshop(), "ratings.parquet")
    if page.name == "formats.md":
        mfspark.run(["retrain", "--input", "ratings.parquet", "--store", "store", "--max-iter", 1], spark)
    for language, code in examples(page):
        if language == "bash":
            for line in (line for line in code.splitlines() if line.startswith("mfspark ")):
                assert mfspark.run(shlex.split(line, comments=True)[1:], spark)["status"] == "ok"
            continue
        names = {"spark": spark}
        # The JVM keeps the folder that it started in.
        exec(code.replace('parquet("ratings', f'parquet("{tmp_path}/ratings'), names)
        for test in (value for name, value in names.items() if name.startswith("test_")):
            test(spark, tmp_path / "test")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
