"""A model or a store as one self-contained HTML page."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import Any

from mfspark.api.model import Model
from mfspark.errors import InputError
from mfspark.io.locations import Location
from mfspark.lifecycle import charts
from mfspark.lifecycle.gates import Record

_START = '<!doctype html>\n<meta name="generator" content="mfspark">\n'
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2rem; font-size: 1.15rem } svg { max-width: 100%; height: auto }
table { border-collapse: collapse } td, th { padding: .2rem 1.2rem .2rem 0; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #9aa5b1 } td { border-bottom: 1px solid #e4e7eb; overflow-wrap: anywhere }
"""


def check_page(target: Location, overwrite: bool) -> None:
    target.require_writable("--output")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another --output, or give --overwrite.")
    if target.exists() and (target.is_folder() or not _is_page(target)):
        raise InputError(f"mfspark didn't write {target}, so --overwrite won't replace it. Choose another --output.")


def write_page(target: Location, model: Model, versions: list[Record], evaluation: Record | None) -> None:
    title = f"{model.kind.upper()} model" + (f", version {model.version}" if model.version else "")
    sections = [*(_als(model, evaluation) if model.kind == "als" else _decomposition(model))]
    if gates := model.report.get("gates"):
        rows = [(gate["name"], "passed" if gate["passed"] else "failed, but forced", gate["detail"]) for gate in gates]
        sections.append(("Gates", _table(("gate", "result", "figures"), rows)))
    sections += [*_history(versions), ("Settings", _table(("option", "value"), _given(model.settings)))]
    body = "".join(f"<h2>{heading}</h2>\n{content}\n" for heading, content in sections)
    head = '<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    target.write(
        f"{_START}{head}<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>\n{body}</html>\n".encode()
    )


def _als(model: Model, evaluation: Record | None) -> Iterator[tuple[str, str]]:
    report = model.report
    figures = [
        (name, report.get(name))
        for name in ("users", "items", "ratings", "effective_rank", "start", "drift", "top_overlap")
    ]
    yield "Data", _table(("", "count"), [*_row_counts(report), *_given(dict(figures))])
    if sweeps := report.get("sweeps"):
        yield "Loss by sweep", charts.lines("sweep", {"loss": {"": [sweep["loss"] for sweep in sweeps]}})
    if evaluation:
        pairs = {name: (value, evaluation["baseline"][name]) for name, value in evaluation["metrics"].items()}
        yield "Quality on the test rows", charts.beside_baseline(pairs)
    elif quality := report.get("quality"):
        yield (
            "Quality on held-out rows",
            charts.beside_baseline({quality["metric"]: (quality["value"], quality["baseline"])}),
        )
    else:
        yield (
            "Quality",
            "<p>Not measured. Give <code>--input TEST</code> and <code>--history TRAIN</code> to add it.</p>",
        )
    if trials := report.get("trials") or report.get("search", {}).get("trials"):
        yield "Trials", _table(list(trials[0]), [trial.values() for trial in trials])


def _decomposition(model: Any) -> Iterator[tuple[str, str]]:
    report, components = model.report, model.components
    names = ("route", "explained_variance_ratio", "reconstruction_error", "similarity_error")
    shape = [("shape", f"{components.rows:,} × {len(components.mean):,}")]
    yield (
        "Data",
        _table(("", "value"), [*_row_counts(report), *shape, *_given({name: report.get(name) for name in names})]),
    )
    yield "Scree plot", charts.scree(components.ratios)
    yield "Top loadings", charts.loadings(components.column_ids, components.vectors)


def _history(versions: list[Record]) -> Iterator[tuple[str, str]]:
    if not versions:
        return
    panels: dict[str, dict[str, list[Any]]] = {"rows": {"": [entry["counts"]["rows"] for entry in versions]}}
    if any("quality" in entry for entry in versions):
        metric = next(entry["quality"]["metric"] for entry in reversed(versions) if "quality" in entry)
        qualities: list[Record] = [entry.get("quality", {}) for entry in versions]
        alike = [own if own.get("metric") == metric else {} for own in qualities]
        panels[f"held-out {metric}"] = {
            "model": [own.get("value") for own in alike],
            "baseline": [own.get("baseline") for own in alike],
        }
    for name in "drift", "explained_variance_ratio":
        if any(entry.get(name) is not None for entry in versions):
            panels[name.replace("_", " ")] = {"": [entry.get(name) for entry in versions]}
    rows = [
        (
            n,
            entry["id"],
            entry["run_id"],
            entry["counts"]["rows"],
            entry["sweeps"] or None,
            "current" * entry["current"],
        )
        for n, entry in enumerate(versions, 1)
    ]
    yield "Versions", charts.lines("version", panels) + _table(("", "version", "run id", "rows", "sweeps", ""), rows)


def _row_counts(report: Record) -> list[tuple[str, Any]]:
    rows = report.get("rows", {})
    dropped = {f"dropped: {reason}": count for reason, count in rows.get("dropped", {}).items()}
    return _given(
        {"rows read": rows.get("read"), **dropped, "rows used": rows.get("used"), "repeats merged": rows.get("repeats")}
    )


def _given(values: Record) -> list[tuple[str, Any]]:
    return [(name.replace("_", " "), value) for name, value in values.items() if value is not None]


def _table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join("<tr>" + "".join(f"<td>{escape(_text(cell))}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}" if isinstance(value, float) else str(value or "")


def _is_page(file: Location) -> bool:
    with file.open() as content:
        return content.read(len(_START)) == _START.encode()
