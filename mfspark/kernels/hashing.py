"""64-bit keys, and the repeatable randomness that is derived from them."""

import numpy as np

from mfspark.kernels.compiling import kernel

_GOLDEN = 0x9E3779B97F4A7C15


def mix(numbers: np.ndarray, seed: int = 0) -> np.ndarray:
    """SplitMix64's output function: a bijection that spreads any pattern evenly."""
    z = numbers.astype(np.uint64) + np.uint64(_GOLDEN * (seed + 1) % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return z ^ (z >> np.uint64(31))


def text_keys(offsets: np.ndarray, text: np.ndarray) -> np.ndarray:
    """The 64-bit FNV-1a hash, mixed, of each run of bytes text[offsets[i]:offsets[i + 1]]."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    _fnv(offsets, text, keys)
    return mix(keys)


def pair_keys(user_keys: np.ndarray, item_keys: np.ndarray, seed: int) -> np.ndarray:
    """A hash of each (user, item) pair. The odd factor keeps (a, b) and (b, a) apart when the two share their ids."""
    return mix(user_keys * np.uint64(_GOLDEN) + item_keys, seed)


def below(keys: np.ndarray, share: float) -> np.ndarray:
    """Which keys fall in the lowest `share` of their range."""
    return keys <= np.uint64(min(int(share * 2**64), 2**64 - 1))


def partitions_of(keys: np.ndarray, blocks: int) -> np.ndarray:
    """Each key's block. Blocks are ranges of keys, so their concatenation has one order however many there are."""
    return ((keys >> np.uint64(32)) * np.uint64(blocks) >> np.uint64(32)).astype(np.int32)


def noise(keys: np.ndarray, columns: int, seed: int) -> np.ndarray:
    """Uniform noise of mean 0 and variance 1, (len(keys), columns), each row set by its key and the seed."""
    words = mix(np.arange(-(-columns // 4)), seed)
    out = np.empty((len(keys), columns), np.float32)
    for lo in range(0, len(keys), 4096):
        out[lo : lo + 4096] = mix(keys[lo : lo + 4096, None] ^ words).view(np.int16)[:, :columns]
    out *= np.float32(3**0.5 / 2**15)
    return out


@kernel
def _fnv(offsets: np.ndarray, text: np.ndarray, keys: np.ndarray) -> None:
    for i in range(len(keys)):
        key = np.uint64(0xCBF29CE484222325)
        for j in range(offsets[i], offsets[i + 1]):
            key = (key ^ np.uint64(text[j])) * np.uint64(0x100000001B3)
        keys[i] = key
