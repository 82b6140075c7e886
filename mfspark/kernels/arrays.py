"""The memory layout that the kernels expect."""

import numpy as np

CACHE_LINE = 64
FLOATS_A_LINE = CACHE_LINE // 4
DOUBLES_A_LINE = CACHE_LINE // 8


def padded(width: int) -> int:
    """The width rounded up to whole cache lines, which suits every vector size on every executor."""
    return -(-width // FLOATS_A_LINE) * FLOATS_A_LINE


def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """A float32 matrix that starts on a cache line."""
    raw = np.zeros(rows * width + FLOATS_A_LINE, np.float32)
    start = -raw.ctypes.data % CACHE_LINE // 4
    return raw[start : start + rows * width].reshape(rows, width)


def aligned_rows(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A copy of some rows that starts on a cache line."""
    return matrix.take(positions, 0, aligned_zeros(len(positions), matrix.shape[1]), mode="clip")


def readonly(array: np.ndarray) -> np.ndarray:
    """A read-only view. Arrow's arrays are read-only, and treating all so halves what has to be compiled."""
    view = array.view()
    view.flags.writeable = False
    return view
