"""A model or a store as one self-contained HTML page. `page.html` is its template."""

from importlib import resources

import jinja2

from mfspark.api.model import Model
from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.lifecycle import charts
from mfspark.storage.locations import Location

_TEMPLATE = resources.files(__package__).joinpath("page.html").read_text("utf-8")
_START = _TEMPLATE[: _TEMPLATE.index("<html")].encode()


def check_page(target: Location, overwrite: bool) -> None:
    """Refuse a place for the page that can't be written, or that holds anything but an old page to overwrite."""
    target.require_writable("--output")
    if target.exists() and not overwrite:
        raise InputError(f"{target} exists. Choose another --output, or give --overwrite.")
    if target.exists() and (target.is_folder() or not target.starts_with(_START)):
        raise InputError(f"mfspark didn't write {target}, so --overwrite won't replace it. Choose another --output.")


def write_page(target: Location, model: Model, versions: list[Json], evaluation: Json | None) -> None:
    """Write the page of a model, with its store's `versions` and the report of an `evaluation` if there are any."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["cell"] = _cell
    page = environment.from_string(_TEMPLATE).render(
        model=model,
        report=model.report,
        versions=versions,
        evaluation=evaluation,
        history=_history(versions),
        charts=charts,
    )
    target.write(page.encode() + b"\n")


def _history(versions: list[Json]) -> charts.Panels:
    """The series to draw over a store's versions."""
    panels: charts.Panels = {"rows": {"": [entry["counts"]["rows"] for entry in versions]}}
    qualities: list[Json] = [entry.get("quality", {}) for entry in versions]
    if metric := next((quality["metric"] for quality in reversed(qualities) if quality), None):
        alike = [quality if quality.get("metric") == metric else {} for quality in qualities]
        panels[f"held-out {metric}"] = {
            "model": [one.get("value") for one in alike],
            "baseline": [one.get("baseline") for one in alike],
        }
    for name in "drift", "explained_variance_ratio":
        if any(entry.get(name) is not None for entry in versions):
            panels[name.replace("_", " ")] = {"": [entry.get(name) for entry in versions]}
    return panels


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}" if isinstance(value, float) else str(value or "")
