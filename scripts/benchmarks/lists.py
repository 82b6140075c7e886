"""Top-N lists for all users."""

from benchmarks import peers
from benchmarks.bench import EVENTS, Bench, peak
from benchmarks.measuring import isolated


def recommend(bench: Bench) -> None:
    model = bench.folder / "model"
    bench.ours("als", "model", input=bench.ratings, max_iter=10, **EVENTS)
    bench.ours("convert", "converted", model=model, to="mllib")
    theirs = isolated(peers.mllib_recommend, bench.folder / "converted", bench.folder / "mllib-lists", bench.cores)
    ours = bench.ours("recommend", "lists", model=model, include_seen=True)
    bench.note("top 10", ours["seconds"], "MLlib", theirs["seconds"], "6×", blas=theirs["blas"])
    unseen = bench.ours("recommend", "lists", model=model, history=bench.ratings)
    bench.note("top 10, unseen", unseen["seconds"], cost=f"{unseen['seconds'] / ours['seconds']:.1f}× the above")
    bench.ours("als", "model", input=bench.wide, max_iter=5, **EVENTS)
    wide = bench.ours("recommend", "lists", model=model, history=bench.wide)
    bench.note("top 10, unseen, many users", wide["seconds"], peak=peak(wide))
