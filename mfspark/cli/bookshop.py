"""The demo's data: a year of ratings in a generated bookshop."""

import itertools

import numpy as np
import pyarrow as pa

READERS = 3000

_SHELVES = {
    "Space": ("Orbit", "Comet", "Nebula", "Rocket", "Galaxy"),
    "Crime": ("Alibi", "Heist", "Witness", "Verdict", "Poison"),
    "Cooking": ("Saffron", "Sourdough", "Noodle", "Pepper", "Skillet"),
    "History": ("Empire", "Pharaoh", "Armada", "Dynasty", "Legion"),
    "Fantasy": ("Dragon", "Wizard", "Goblin", "Rune", "Griffin"),
    "Travel": ("Harbour", "Compass", "Glacier", "Caravan", "Island"),
}
_MOODS = ("Last", "Silent", "Golden", "Hidden", "Lost", "Little", "Midnight", "Wild")
_VOLUMES = ("I", "II", "III")
_PEAK_DAYS = {"Travel": 190, "Cooking": 355}


def bookshop() -> pa.Table:
    """Ratings by readers who pick, and like, the books of their favourite shelves.

    Books come in series, most of which few people read. Travel sells in summer, and cooking in December.
    """
    rng = np.random.default_rng(0)
    series = [
        (n, shelf, f"The {mood} {noun}")
        for n, (shelf, nouns) in enumerate(_SHELVES.items())
        for mood, noun in itertools.product(_MOODS, nouns)
    ]
    titles = np.array([f"{name} {volume} ({shelf})" for _, shelf, name in series for volume in _VOLUMES])
    liking = rng.normal(size=(READERS, len(_SHELVES)))[:, [n for n, _, _ in series]]
    appeal = np.exp(1.2 * liking + rng.normal(0, 1.2, len(series)))
    follows = rng.random(liking.shape) < 14 * appeal / appeal.sum(1, keepdims=True)
    reader, book = np.nonzero(np.repeat(follows, len(_VOLUMES), 1) & (rng.random((READERS, len(titles))) < 0.7))
    of_series = book // len(_VOLUMES)
    stars = 2.8 + 0.7 * liking[reader, of_series] + rng.normal(0, 0.4, len(series))[of_series]
    stars = (stars + rng.normal(0, 0.4, len(book))).round().clip(1, 5)

    peaks = np.array([_PEAK_DAYS.get(shelf, np.nan) for _, shelf, _ in series])[of_series]
    in_season = np.isfinite(peaks) & (rng.random(len(book)) < 0.6)
    days = np.where(in_season, rng.normal(np.nan_to_num(peaks), 20) % 365, rng.uniform(0, 365, len(book)))
    names = np.array([f"reader-{n:04}" for n in range(READERS)])
    dates = np.datetime64("2025-01-01") + days.astype("timedelta64[D]")
    return pa.table({"user": names[reader], "item": titles[book], "rating": stars, "date": dates})
