"""Ids of any type, their keys, and casts between their types."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import is_number, whole
from mfspark.errors import InputError
from mfspark.kernels import hashing
from mfspark.kernels.arrays import readonly

UUID = r"(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


@dataclass(frozen=True)
class IdIndex:
    """Distinct ids in the order of their keys. A key decides an id's block, start and split; never its identity."""

    values: pa.Array
    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def of_keys(cls, keys: np.ndarray) -> Self:
        """Ids that are known by their keys alone."""
        return cls(pa.nulls(len(keys)), keys)

    @classmethod
    def encode(cls, column: pa.Array | pa.ChunkedArray) -> tuple[Self, np.ndarray]:
        """The distinct ids of a column without nulls, and each row's int32 position among them."""
        if not len(column):  # Arrow can't make an empty dictionary of every type.
            return cls(pa.nulls(0, column.type), np.zeros(0, np.uint64)), np.zeros(0, np.int32)
        coded = whole(column.dictionary_encode())
        keys = keys_of(coded.dictionary)
        order = np.argsort(keys)
        if (np.diff(keys[order]) == 0).any():
            tied = pa.table({"key": keys, "id": coded.dictionary})
            order = pc.sort_indices(tied, [("key", "ascending"), ("id", "ascending")]).to_numpy()
        position = np.empty(len(order), np.int32)
        position[order] = np.arange(len(order), dtype=np.int32)
        # Not the `lookup` kernel: the driver calls this, and would have to start Numba for it.
        return cls(coded.dictionary.take(order), keys[order]), pa.array(position).take(coded.indices).to_numpy()

    @classmethod
    def union(cls, parts: Sequence[pa.Array], kind: pa.DataType) -> tuple[Self, list[np.ndarray]]:
        """All the ids, and where each part's are among them."""
        ids, positions = cls.encode(pa.chunked_array(parts, kind))
        return ids, np.split(positions, np.cumsum([len(part) for part in parts]))[:-1]

    def find(self, wanted: pa.Array) -> np.ndarray:
        """Where each wanted id is among these, or -1. Unlike `positions_in`, it doesn't hash these ids again."""
        found = np.full(len(wanted), -1)
        named = np.flatnonzero(wanted.is_valid().to_numpy(zero_copy_only=False))
        if len(self) and len(named):
            coded = wanted.drop_null().dictionary_encode()
            keys = keys_of(coded.dictionary)
            at = np.minimum(np.searchsorted(self.keys, keys), len(self) - 1)
            same = pc.equal(self.values.take(at), coded.dictionary).to_numpy(zero_copy_only=False)
            collided = (~same & (self.keys[at] == keys)).any()
            distinct = positions_in(self.values, coded.dictionary) if collided else np.where(same, at, -1)
            found[named] = distinct[coded.indices.to_numpy()]
        return found

    def take(self, positions: np.ndarray) -> Self:
        """The ids at these ascending positions."""
        return type(self)(self.values.take(positions), self.keys[positions])


def positions_in(known: pa.Array, wanted: pa.Array) -> np.ndarray:
    """Where each wanted id is among the known ones, or -1."""
    return pc.index_in(wanted, known).fill_null(-1).to_numpy()


def keys_of(ids: pa.Array) -> np.ndarray:
    """A 64-bit hash of each id. Equal whole numbers get equal keys, whatever their type."""
    if pa.types.is_floating(ids.type):
        numbers = ids.to_numpy(zero_copy_only=False).astype(np.float64)
        integral = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2**63)
        return hashing.mix(np.where(integral, np.where(integral, numbers, 0).astype(np.int64), numbers.view(np.int64)))
    if pa.types.is_integer(ids.type):
        return hashing.mix(ids.to_numpy(zero_copy_only=False).astype(np.int64))
    text = (ids if pa.types.is_binary(ids.type) else ids.cast(pa.string())).cast(pa.large_binary())
    _, offsets, content = text.buffers()
    starts = (
        np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1] if len(text) else np.zeros(1, int)
    )
    return hashing.text_keys(readonly(starts), readonly(np.frombuffer(content or b"", np.uint8)))


def check_id_type(kind: pa.DataType, name: str) -> pa.DataType:
    """The type of the column `name`, if ids can have it."""
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        raise InputError(f"Column {name!r} holds {kind}, which can't be an id. Use a column of numbers or text.")
    return kind


def as_ids(column: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    """The column as ids of the given type, with null for NaN and empty text. Refuses a cast that loses anything."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), pc.add(column, pa.scalar(0, column.type)), None)  # -0.0 + 0 is 0.0.
    elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.if_else(pc.equal(column, ""), None, column)
    if column.type == kind:
        return column
    if pa.types.is_string(column.type) and pa.types.is_binary(kind):
        return _as_bytes(column)
    try:
        cast = _cast(column, kind)
        changed = column.filter(pc.not_equal(_cast(cast, column.type), column))
        if not changed:
            return cast
        cause = f"{changed[0].as_py()!r} would change"
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        cause = str(error).splitlines()[0]
    raise InputError(
        f"Column {name!r} holds {column.type} ids, which don't convert exactly to the model's {kind} ({cause}). "
        "Give it the type that the model was trained with."
    )


def common_type(trained: pa.DataType, given: pa.DataType) -> pa.DataType:
    """The type in which to compare a model's ids with an input's: the model's, widened for wider integers."""
    if pa.types.is_integer(trained) and pa.types.is_integer(given) and given.bit_width > trained.bit_width:
        return given
    return trained


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A cast in two steps where Arrow's own would write 1e+15 for a whole double, or refuse a short decimal."""
    if pa.types.is_floating(column.type) and pa.types.is_string(kind):
        column = column.cast(pa.int64())
    elif is_number(column.type) and pa.types.is_decimal(kind):
        column = column.cast(pa.decimal128(38, kind.scale))
    return column.cast(kind)


def _as_bytes(text: pa.Array) -> pa.Array:
    """Text as binary ids. A UUID becomes the 16 bytes that a UUID column holds."""
    coded = text.dictionary_encode()
    is_uuid = pc.match_substring_regex(coded.dictionary, UUID).to_pylist()
    pairs = zip(coded.dictionary.to_pylist(), is_uuid, strict=True)
    distinct = [bytes.fromhex(id_.replace("-", "")) if uuid else id_.encode() for id_, uuid in pairs]
    return pa.array(distinct, pa.binary()).take(coded.indices)
