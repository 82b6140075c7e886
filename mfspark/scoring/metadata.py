"""What model.json says about an ALS model: everything that scoring needs besides the tables."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np

from mfspark.data.block import ITEMS, USERS
from mfspark.json_types import Json
from mfspark.objective.codec import PICKS, FactorCodec
from mfspark.objective.objective import Objective
from mfspark.options.tables import Reading
from mfspark.scoring.blend import Blend

FACTOR_TABLES = ("user_factors", "item_factors")
NEIGHBOURS = "neighbours"


@dataclass(frozen=True, kw_only=True)
class AlsMetadata:
    """A finished factorization without its tables."""

    codec: FactorCodec
    sizes: tuple[int, int]
    typical: tuple[np.ndarray, np.ndarray]
    """The features to assume for an unknown user and an unknown item, each (rank,)."""
    effective_rank: int
    reading: Reading
    """How the training table was read."""
    range: tuple[float, float] | None = None
    """What predictions are clipped to."""
    header: list[str] | None = None
    """The names that the training file's columns were given, if it had no header."""
    picks: Objective | None = None
    """For stars, the objective of the second factors, which say what people pick."""
    blend: Blend = dataclasses.field(default_factory=Blend)
    edges: int = 0
    """The rows of the table of neighbours."""
    now: int | None = None
    """The time from which the fit counted ages, in microseconds since 1970."""

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        """The metadata in a model.json."""
        return cls(
            codec=FactorCodec(Objective.from_json(saved["objective"]), saved["basis"] and np.array(saved["basis"])),
            sizes=(saved["users"], saved["items"]),
            typical=(np.array(saved["typical"][USERS]), np.array(saved["typical"][ITEMS])),
            effective_rank=saved["effective_rank"],
            reading=Reading.pick(saved["reading"]),
            range=saved["range"] and tuple(saved["range"]),
            header=saved.get("header"),
            picks=Objective.from_json(saved["picks"]) if saved.get("picks") else None,
            blend=Blend(**saved.get("blend", {})),
            edges=saved.get("edges", 0),
            now=saved.get("now"),
        )

    def to_json(self) -> Json:
        """The metadata's entries of model.json."""
        return {
            "offset": self.codec.offset,
            "range": self.range,
            "rank": self.objective.rank,
            "effective_rank": self.effective_rank,
            "feedback": self.objective.loss.feedback,
            "users": self.sizes[USERS],
            "items": self.sizes[ITEMS],
            "reading": dataclasses.asdict(self.reading),
            "header": self.header,
            "objective": self.objective.to_json(),
            "picks": self.picks and self.picks.to_json(),
            "blend": dataclasses.asdict(self.blend),
            "edges": self.edges,
            "now": self.now,
            "typical": [row.tolist() for row in self.typical],
            "basis": None if self.codec.rotation is None else self.codec.rotation.tolist(),
        }

    @property
    def objective(self) -> Objective:
        return self.codec.objective

    @property
    def pick_codec(self) -> FactorCodec:
        """The codec of the factors that lists start from."""
        return FactorCodec(self.picks, column=PICKS) if self.picks else self.codec

    @property
    def has_trends(self) -> bool:
        """Whether the item factors have the columns `trend` and `recent`."""
        return self.blend.trend_half_life is not None

    def is_blended(self, by: str) -> bool:
        """Whether lists in this order use more than the score of `predict`."""
        return by == "picks" and bool(self.picks or self.edges or self.has_trends or self.blend.repeat_weight)

    def column_name(self, side: int) -> str:
        """The name of the training table's user or item column."""
        return (self.reading.user_col or "user", self.reading.item_col or "item")[side]
