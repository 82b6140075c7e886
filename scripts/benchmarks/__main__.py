"""Time mfspark beside its peers, or compare their quality. Use an idle machine."""

import argparse
import os
from pathlib import Path

from benchmarks import decompositions, fits, growth, lists, quality, replay, shipping, sweeps
from benchmarks.bench import Bench
from benchmarks.measuring import show

TARGETS = {
    suite.__name__: suite
    for suite in (fits.fit, sweeps.sweeps, sweeps.ranks, lists.recommend, decompositions.pca, fits.small)
}
TIMINGS = TARGETS | {suite.__name__: suite for suite in (decompositions.sparse, fits.search, fits.scale)}
OTHERS = {"quality": quality.run, "shipping": shipping.run, "replay": replay.run, "growth": growth.run}

parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"of {', '.join([*TIMINGS, *OTHERS])} (default: {' '.join(TARGETS)})")
parser.add_argument("--users", type=int, default=138_000)
parser.add_argument("--items", type=int, default=27_000)
parser.add_argument("--ratings", type=int, default=20_000_000, help="the other inputs scale with this")
parser.add_argument("--cores", type=int, default=os.cpu_count())
parser.add_argument("--folder", type=Path, default=Path("benchmark-data"), help="for generated inputs and outputs")
parser.add_argument("--data", type=Path, default=os.environ.get("MFSPARK_DATA"), help="the public data sets")
parser.add_argument("--sets", nargs="*", help="for quality and shipping, such as lastfm or jester:30000")
parser.add_argument("--without", nargs="*", default=[], help="peers to skip, such as mllib")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - {*TIMINGS, *OTHERS}:
    parser.error(f"no suite {unknown.pop()}")
if {"quality", "shipping", "replay"} & set(arguments.suites) and not arguments.data:
    parser.error("quality, shipping and replay need --data")
if arguments.ratings > arguments.users * arguments.items // 4:
    parser.error("--ratings must be under a quarter of --users times --items")
arguments.folder = arguments.folder.resolve()
arguments.folder.mkdir(parents=True, exist_ok=True)

if timings := [suite for suite in arguments.suites or TARGETS if suite in TIMINGS]:
    bench = Bench(arguments)
    bench.warm_up()
    for suite in timings:
        TIMINGS[suite](bench)
    show(f"All timings, on {arguments.cores} cores", bench.results)
for suite in arguments.suites:
    if suite in OTHERS:
        OTHERS[suite](arguments)
