"""The three passes over the rows y_j of the other side that a row has rated, where nearly all of a sweep's time goes.

Each takes (addresses, lo, hi, span, given, out): y_j, for lo <= j < hi, is the `span` floats at addresses[j]. They are
read in place, so a row with millions of ratings needs no copy of them. They go eight at a time, which keeps both
multiply-add units busy; callers pad with rows of weight 0.

The loops are emitted as LLVM IR because Numba's own unroll them until the pointers spill from the registers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from mfspark.kernels.arrays import FLOATS_A_LINE
from mfspark.kernels.simd import LANES, ROW, Emitter

GROUP = 8
AHEAD = 16
"""How many rows ahead `dots` prefetches; `addresses` must be readable that far past `hi`."""

_ADDRESSES = types.Array(types.int64, 1, "C")
_ARGUMENTS = (_ADDRESSES, types.int64, types.int64, types.int64, ROW, ROW)


class _Pass(Emitter):
    def __init__(self, context: Any, builder: Any, arguments: Any) -> None:
        super().__init__(builder)
        addresses, self.lo, self.hi, self.span, self.given, self.out = arguments[:6]
        self.addresses = context.make_array(_ADDRESSES)(context, builder, addresses).data

    def shifted(self, index: Any, by: int) -> Any:
        return self.builder.add(index, index.type(by))

    def group(self, j: Any) -> list[Any]:
        addresses = (self.builder.load(self.builder.gep(self.addresses, [self.shifted(j, n)])) for n in range(GROUP))
        return [self.builder.inttoptr(address, ir.FloatType().as_pointer()) for address in addresses]

    def groups(self) -> Any:
        return self.loop(self.lo, self.hi, GROUP)

    def across(self, step: int = LANES) -> Any:
        return self.loop(self.span.type(0), self.span, step)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int) -> Iterator[Any]:
        builder = self.builder
        with cgutils.for_range_slice(builder, start, stop, start.type(step)) as (index, _):
            yield index
            last_block = builder.block
        option = builder.module.add_metadata([ir.MetaDataString(builder.module, "llvm.loop.unroll.disable")])
        # LLVM wants a loop's description to start with a reference to itself.
        description = builder.module.add_metadata([ir.MetaDataString(builder.module, last_block.name), option])
        description.operands = (description, option)
        last_block.terminator.set_metadata("llvm.loop", description)


@intrinsic
def dots(_: Any, addresses: Any, lo: Any, hi: Any, span: Any, given: Any, out: Any, far: Any) -> Any:
    """out[j] = <y_j, given>. `far` says that the rows are not in a near cache yet."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        code = _Pass(context, builder, arguments)
        sums = [cgutils.alloca_once(builder, code.zero.type) for _ in range(GROUP)]
        with code.groups() as j:
            with builder.if_then(arguments[6]):
                coming = code.group(code.shifted(j, AHEAD))
                with code.across(FLOATS_A_LINE) as k:
                    for y in coming:
                        code.prefetch(y, k)
            rows = code.group(j)
            for slot in sums:
                builder.store(code.zero, slot)
            with code.across() as k:
                given = code.load(code.given, k)
                for y, slot in zip(rows, sums, strict=True):
                    builder.store(code.add(builder.load(slot), code.multiply(given, code.load(y, k))), slot)
            code.store(code.out, j, code.eight_totals([builder.load(slot) for slot in sums]))

    return numba.void(*_ARGUMENTS, types.boolean), emit


def _accumulation(term: Callable[[Emitter, Any], Any]) -> Any:
    """A pass that does out += Σ given[j] term(y_j)."""

    @intrinsic
    def accumulate(_: Any, addresses: Any, lo: Any, hi: Any, span: Any, given: Any, out: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            code = _Pass(context, builder, arguments)
            with code.groups() as j:
                rows = code.group(j)
                weights = [
                    code.splat(builder.load(builder.gep(code.given, [code.shifted(j, n)]))) for n in range(GROUP)
                ]
                with code.across() as k:
                    terms = [code.multiply(w, term(code, code.load(y, k))) for w, y in zip(weights, rows, strict=True)]
                    # Two chains, so that one's latency hides behind the other.
                    chains = [terms[0], code.load(code.out, k)]
                    for n in range(1, GROUP):
                        chains[n % 2] = code.add(chains[n % 2], terms[n])
                    code.store(code.out, k, code.add(*chains))

        return numba.void(*_ARGUMENTS), emit

    return accumulate


add_combination = _accumulation(lambda code, y: y)
add_squares = _accumulation(lambda code, y: code.multiply(y, y))
