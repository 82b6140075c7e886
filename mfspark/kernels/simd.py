"""A float32 vector register as a Numba type.

Explicit vectors let one compiled kernel serve every rank: the auto-vectoriser only matches them
when the rank is a compile-time constant, and it reduces each dot product on its own.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mfspark.kernels.arrays import CACHE_LINE

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
ROW = types.CPointer(types.float32)

_INT = ir.IntType(32)
_REGISTER = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("mfspark_vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _REGISTER)


class Emitter:
    """Writes vector instructions as LLVM IR."""

    zero = ir.Constant(_REGISTER, None)

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def add(self, left: Any, right: Any) -> Any:
        return self.builder.fadd(left, right, flags=("contract",))

    def subtract(self, left: Any, right: Any) -> Any:
        return self.builder.fsub(left, right, flags=("contract",))

    def multiply(self, left: Any, right: Any) -> Any:
        return self.builder.fmul(left, right, flags=("contract",))

    def load(self, pointer: Any, offset: Any) -> Any:
        return self.builder.load(self._at(pointer, offset, _REGISTER), align=4)

    def store(self, pointer: Any, offset: Any, vector: Any) -> None:
        self.builder.store(vector, self._at(pointer, offset, vector.type), align=4)

    def prefetch(self, pointer: Any, offset: Any) -> None:
        address = self._at(pointer, offset, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        call = cgutils.get_or_insert_function(self.builder.module, kind, "llvm.prefetch.p0")
        self.builder.call(call, [address, _INT(0), _INT(3), _INT(1)])

    def splat(self, number: Any) -> Any:
        first = self.builder.insert_element(self.zero, number, _INT(0))
        return self._pick(first, first, [0] * LANES)

    def total(self, vector: Any) -> Any:
        return self.builder.extract_element(self._fold(vector, 1), _INT(0))

    def eight_totals(self, vectors: list[Any]) -> Any:
        """The totals of eight vectors as one, sharing the shuffles between them."""
        parts = [self._fold(vector, 8) for vector in vectors]
        adjacent, halves = [0, 2, 8, 10, 4, 6, 12, 14], [0, 1, 2, 3, 8, 9, 10, 11]
        for left, shift in (adjacent, 1), (adjacent, 1), (halves, 4):
            right = [lane + shift for lane in left]
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.add(self._pick(a, b, left), self._pick(a, b, right)) for a, b in pairs]
        return parts[0]

    def inverse_above(self, vector: Any, floor: Any) -> Any:
        """1 / vector where it exceeds floor, else 0."""
        inverse = self.builder.fdiv(ir.Constant(_REGISTER, [1.0] * LANES), vector)
        return self.builder.select(self.builder.fcmp_ordered(">", vector, floor), inverse, self.zero)

    def _at(self, pointer: Any, offset: Any, kind: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(pointer, [offset]), kind.as_pointer())

    def _pick(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        chosen = list(lanes)
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(chosen)), chosen))

    def _fold(self, vector: Any, lanes: int) -> Any:
        while (size := vector.type.count) > lanes:
            halves = range(size // 2), range(size // 2, size)
            vector = self.add(*(self._pick(vector, vector, half) for half in halves))
        return vector


def _expose(method: Callable[..., Any], result: Any, *takes: Any, name: Any = None) -> Callable[..., Any]:
    """Make an Emitter method callable from compiled code, as a new function or as the operator `name`."""

    def compiled_only(*_: Any) -> Any:
        raise TypeError(f"{method.__name__} runs in compiled code only")

    key = name or compiled_only

    def resolve(first: Any, second: Any = None, third: Any = None) -> Any:
        return result(*takes) if name is None or first == second == _VECTOR else None

    type_callable(key)(lambda _: resolve)
    lower_builtin(key, *takes)(lambda _, builder, __, arguments: method(Emitter(builder), *arguments))
    return key


load = _expose(Emitter.load, _VECTOR, ROW, types.int64)
store = _expose(Emitter.store, numba.void, ROW, types.int64, _VECTOR)
splat = _expose(Emitter.splat, _VECTOR, types.float32)
total = _expose(Emitter.total, types.float32, _VECTOR)
inverse_above = _expose(Emitter.inverse_above, _VECTOR, _VECTOR, _VECTOR)
_expose(Emitter.add, _VECTOR, _VECTOR, _VECTOR, name=operator.add)
_expose(Emitter.subtract, _VECTOR, _VECTOR, _VECTOR, name=operator.sub)
_expose(Emitter.multiply, _VECTOR, _VECTOR, _VECTOR, name=operator.mul)


@intrinsic
def row(_: Any, matrix: Any, index: Any) -> Any:
    """A pointer to one row of a C-contiguous float32 matrix."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        return builder.gep(array.data, [builder.mul(arguments[1], builder.extract_value(array.shape, 1))])

    return ROW(matrix, types.int64), emit


@intrinsic
def prefetch_row(_: Any, matrix: Any, index: Any) -> Any:
    """Start fetching one row of a C-contiguous matrix."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        length, data = builder.extract_value(array.strides, 0), builder.bitcast(array.data, cgutils.voidptr_t)
        first = builder.mul(arguments[1], length)
        with cgutils.for_range_slice(builder, first, builder.add(first, length), first.type(CACHE_LINE)) as (at, _):
            Emitter(builder).prefetch(data, at)

    return numba.void(matrix, types.int64), emit


@intrinsic
def floats_at(_: Any, address: Any) -> Any:
    """A pointer to the floats at an address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return ROW(types.int64), emit
