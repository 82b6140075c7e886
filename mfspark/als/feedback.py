"""Telling marks on a scale from counts and events, where the options don't say which the values are."""

import numpy as np

from mfspark.data.histogram import Histogram
from mfspark.errors import InputError
from mfspark.options.als import Als
from mfspark.options.base import flag_name
from mfspark.options.ranking import PICK_OPTIONS

_ENOUGH_TO_TELL = 20


def choose_feedback(options: Als, column: str | None, from_events: bool, values: Histogram) -> str:
    """The feedback that the options name, or explicit where the `column` of ratings plainly holds marks."""
    has_values = bool(column or from_events)
    if options.feedback == "explicit" and not has_values:
        raise InputError("Explicit feedback needs ratings: give --rating-col, or --feedback implicit to count events.")
    if options.feedback:
        feedback = options.feedback
    elif from_events:
        feedback = "implicit"
    elif strays := _apart_from_scale(values):
        listed = ", ".join(f"{value:g}" for value in strays)
        raise InputError(
            f'The rating {strays[0]:g} stands apart from the others\' scale, so it may mean "not rated". Leave it '
            f'out with --where "{column} NOT IN ({listed})", or keep it with '
            "--feedback implicit (counts), explicit (marks) or full."
        )
    elif sign := _like_counts(values) if has_values else "are absent":
        raise InputError(
            f"The ratings {sign}, so they look like counts or events, not marks on a scale. Choose "
            "--feedback implicit (plays, clicks, purchases), explicit (marks) or full (a matrix with zeros)."
        )
    else:
        feedback = "explicit"
    if feedback != "implicit" and options.alpha != "auto":
        raise InputError(f"--alpha weighs implicit feedback, but this fit is {feedback}. Give --feedback implicit.")
    if feedback != "explicit" and (name := options.first_set(*PICK_OPTIONS)):
        raise InputError(f"{flag_name(name)} is for a model of stars, but this fit is {feedback}. Drop it.")
    if feedback == "implicit" and values.high <= 0:
        raise InputError("No value is above 0, so implicit feedback has no preference to learn. Check --rating-col.")
    return feedback


def _like_counts(values: Histogram) -> str | None:
    """How the values look like counts, if they do. People use the top of a scale, but counts seldom reach theirs."""
    if values.low == values.high:
        return f"are all {values.low:g}"
    if values.values.tolist() == [0, 1]:
        return "are all 0 or 1"
    ones = np.flatnonzero(values.values == 1)
    if len(ones) and values.low >= 0 and (values.values % 1 == 0).all() and values.size >= _ENOUGH_TO_TELL:
        from_one = values.counts[ones[0] :]
        if from_one[0] > 0.4 * from_one.sum() and from_one[0] > 3 * from_one[-1] and from_one[1] >= from_one[-1]:
            return f"are mostly 1 and seldom as high as {values.high:g}"
    standard = (values.values - values.average(values.values)) / values.deviation
    skew, kurtosis = values.average(standard**3), values.average(standard**4)
    thin_top = len(values.values) > 2 and values.counts[-1] <= max(2, 0.01 * values.size)
    whole = values.low >= 0 and values.high > 5 and bool((values.values % 1 == 0).all())
    heavy = thin_top and (kurtosis > 30 or skew > (0.5 if whole else 1.5))
    return f"have a long tail (median {values.median_size:g}, largest {values.high:g})" if heavy else None


def _apart_from_scale(values: Histogram) -> list[float]:
    """Up to two whole values at either end that are far from all the others, or the only one below 0."""
    marks = values.values
    if len(marks) < 4 or np.ptp(marks) == 0:
        return []
    ends = min(2, (len(marks) - 3) // 2)
    low, high = marks[ends], marks[-1 - ends]
    reach = 2 * max(high - low, 4 * np.median(np.diff(marks)))
    apart = (marks < low - reach) | (marks > high + reach)
    if len(marks) < 5:  # Too few to trim both ends.
        apart[-1] = marks[-1] - marks[-2] > 4 * (marks[-2] - marks[0])
    apart[0] |= len(marks) < 200 and marks[0] < 0 <= marks[1] and marks[-1] >= 3
    return list(marks[apart & (marks % 1 == 0)].tolist())
