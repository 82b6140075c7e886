"""The checks that stand between a retrained model and its readers. Each compares with the last version's record."""

import datetime as dt
from dataclasses import dataclass, field

import numpy as np

from mfspark.json_types import Json

_CLEAR = 3.0  # Standard errors.
_WORSE = {"rmse": 0.02, "ndcg": 0.05}
_LEAST_AGREEMENT = 0.6


@dataclass(frozen=True)
class Gate:
    """One check's verdict, with a sentence and the figures behind it."""

    name: str
    passed: bool
    detail: str
    figures: Json = field(default_factory=dict)


def size(counts: Json, last: Json, max_shrink: float) -> Gate:
    """Fails where the rows, users or items fell by more than `max_shrink`."""
    shares = {name: count / last["counts"][name] for name, count in counts.items()}
    worst = min(shares, key=shares.__getitem__)
    about = "" if worst in ("rows", "columns") else "about "
    detail = f"{about}{counts[worst]:,} {worst}, {shares[worst]:.0%} of the last version's {last['counts'][worst]:,}"
    return Gate("size", shares[worst] >= 1 - max_shrink, f"{detail}; at least {1 - max_shrink:.0%} needed", shares)


def freshness(newest: int | None, last: Json) -> Gate:
    """Fails where the newest event is no later than the last version's."""
    ours, theirs = (_date(time) for time in (newest, last["newest"]))
    passed = last["newest"] is None or (newest is not None and newest > last["newest"])
    return Gate("freshness", passed, f"the newest event is {ours}; the last version's was {theirs}", {"newest": ours})


def consistency(agreement: float, last: Json) -> Gate:
    """Fails where the pairs that both nights have changed their values, except in a feed where that is usual."""
    usual = last.get("agreement")
    passed = agreement >= _LEAST_AGREEMENT or (usual is not None and usual < _LEAST_AGREEMENT + 0.15)
    detail = f"pairs that the last version also had keep their values with rank correlation {agreement:.2f}"
    return Gate("consistency", passed, f"{detail}; at least {_LEAST_AGREEMENT} needed", {"agreement": agreement})


def baseline(quality: Json, last: Json | None) -> Gate:
    """Fails where the last version clearly beat the baseline, and most of that lead is gone."""
    metric, lead = quality["metric"], quality["lead"]
    detail = f"held-out {metric} {quality['value']:.4f}; the baseline's is {quality['baseline']:.4f}"
    if not last or last["metric"] != metric or last["lead"] <= (_CLEAR + 1) * last["lead_error"]:
        return Gate("baseline", True, detail, quality)
    clearly_less = last["lead"] - lead > _CLEAR * np.hypot(last["lead_error"], quality["lead_error"])
    passed = lead > 0 and not (clearly_less and lead < last["lead"] / 3)
    return Gate("baseline", passed, f"{detail}: a lead of {lead:.1%}, after {last['lead']:.1%} last time", quality)


def no_regression(metric: str, ours: float, theirs: float, gains: np.ndarray) -> Gate:
    """Fails where the last version is clearly better. `gains` are each user's, on rows that neither has seen."""
    loss = (ours - theirs if metric == "rmse" else theirs - ours) / max(theirs, 1e-12)
    passed = loss <= _WORSE[metric] or gains.sum() >= -_CLEAR * standard_error(gains)
    detail = f"held-out {metric} {ours:.4f}; the last version's on the same rows is {theirs:.4f}"
    return Gate("regression", bool(passed), detail, {"metric": metric, "value": ours, "last_version": theirs})


def structure(explained: float, last: float) -> Gate:
    """Fails where a decomposition explains under half the share that the last version did."""
    detail = f"the components explain {explained:.1%}; the last version's explained {last:.1%}"
    return Gate("structure", explained >= last / 2, detail, {"value": explained, "last_version": last})


def standard_error(terms: np.ndarray) -> float:
    """The standard error of the sum of some terms."""
    return float(terms.std() * len(terms) ** 0.5)


def _date(microseconds: int | None) -> str:
    if microseconds is None:
        return "unknown"
    return (dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(microseconds=microseconds)).isoformat()
