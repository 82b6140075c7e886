"""Seeded benchmark inputs, written once and reused."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

GENRES = 32
TASTES = 12
ROWS_A_FILE = 5_000_000


def ratings(folder: Path, users: int, items: int, rows: int, everyone_rates_one: bool = False) -> Path:
    """Distinct (user, item, rating) rows in shuffled order, skewed on both sides like public rating sets."""
    path = folder / f"ratings-{users}x{items}-{rows}{'-hit' if everyone_rates_one else ''}"
    if (path / "_SUCCESS").exists():
        return path
    path.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    catalogue = _Catalogue(items, rng)
    batches = -(-rows // 20_000_000)
    for batch in range(batches):
        user, item = catalogue.pairs(users // batches, rows // batches, everyone_rates_one)
        table = pa.table(
            {
                "user": (user * batches + batch).astype(np.int32),
                "item": catalogue.label[item],
                "rating": catalogue.rate(user, item),
            }
        )
        for start in range(0, len(table), ROWS_A_FILE):
            part = path / f"part-{batch:03}-{start // ROWS_A_FILE}.parquet"
            pq.write_table(table.slice(start, ROWS_A_FILE), part)
    (path / "_SUCCESS").touch()
    return path


class _Catalogue:
    """Items in order of popularity; item i belongs to genre i mod GENRES."""

    def __init__(self, items: int, rng: np.random.Generator) -> None:
        self.items, self.rng = items, rng
        self.label = rng.permutation(items).astype(np.int32)
        self.bias = rng.normal(0, 0.4, items)
        self.traits = rng.normal(0, 0.4, (TASTES, items)).astype(np.float32)

    def pairs(self, users: int, rows: int, everyone_rates_one: bool) -> tuple[np.ndarray, np.ndarray]:
        rng, items = self.rng, self.items
        activity = rng.lognormal(0, 1.1, users)
        favourite = rng.integers(0, GENRES, (users, 3))
        first = np.zeros(users, np.int64) if everyone_rates_one else self._popular(users)
        pairs = np.arange(users) * items + first
        while len(pairs) < rows:
            user = np.repeat(np.arange(users), rng.multinomial(rows - len(pairs), activity / activity.sum()))
            item = self._popular(len(user))
            liked = item - item % GENRES + favourite[user, rng.integers(0, 3, len(user))]
            item = np.where((rng.random(len(user)) < 0.6) & (liked < items), liked, item)
            pairs = np.sort(np.concatenate([pairs, user * items + item]))
            pairs = pairs[np.r_[True, pairs[1:] != pairs[:-1]]]
            if rows - len(pairs) < rows // 2000:
                break
        rng.shuffle(pairs)
        return np.divmod(pairs, items)

    def _popular(self, count: int) -> np.ndarray:
        """Draws with probability falling as (position + head) ** -1.3."""
        head, power = self.items / 150, -0.3
        low, high = head**power, (head + self.items) ** power
        drawn = (low + self.rng.random(count) * (high - low)) ** (1 / power) - head
        return np.minimum(drawn.astype(np.int64), self.items - 1)

    def rate(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        rng, users = self.rng, int(user.max()) + 1
        stars = 3.5 + rng.normal(0, 0.4, users)[user] + self.bias[item] + rng.normal(0, 0.6, len(user))
        for trait in self.traits:
            stars += rng.normal(0, 0.4, users).astype(np.float32)[user] * trait[item]
        return np.clip(np.round(stars * 2) / 2, 0.5, 5).astype(np.float32)


def dense(folder: Path, rows: int, columns: int) -> Path:
    """An (id, features) table of floats: 50 directions of falling strength under unit noise."""
    path = folder / f"dense-{rows}x{columns}"
    if (path / "_SUCCESS").exists():
        return path
    path.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    directions = (rng.normal(size=(50, columns)) / np.arange(1, 51)[:, None]).astype(np.float32)
    for start in range(0, rows, 25_000):
        count = min(25_000, rows - start)
        values = rng.standard_normal((count, 50), np.float32) @ directions
        values += rng.standard_normal((count, columns), np.float32) + 3
        features = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * columns, values.ravel())
        table = pa.table({"id": np.arange(start, start + count), "features": features})
        pq.write_table(table, path / f"part-{start:09}.parquet", use_dictionary=False)
    (path / "_SUCCESS").touch()
    return path
