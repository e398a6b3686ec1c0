"""LLVM vectors as a Numba type, which keeps a row's sum in registers on any processor.

Numba's own loops over a few channels are often slower than torch. The functions here work only
inside kernels, where they lack their first argument. A pointer to uint16 holds bfloat16, which
is float32 in a vector.
"""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
FLOAT = ir.FloatType()
CACHE_LINE = 64
# The factors and shifts of the SplitMix64 hash. The last shift leaves 24 bits, as float32 holds.
SPLITMIX = (0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 40)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype = types.float32 if dtype == types.uint16 else dtype
        self.lanes = lanes
        super().__init__(f"Vector{lanes}x{self.dtype}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, _padded(vector.lanes)))


def _padded(lanes: int) -> int:
    """LLVM carries a vector around a loop lane by lane, unless its length is a power of two."""
    return 1 << (lanes - 1).bit_length()


def _resized(builder: IRBuilder, vector: Value, lanes: int) -> Value:
    """The first lanes, or all of them followed by undefined ones."""
    count = vector.type.count
    if lanes == count:
        return vector
    chosen = ir.VectorType(I32, lanes)([min(lane, count) for lane in range(lanes)])
    return builder.shuffle_vector(vector, vector.type(ir.Undefined), chosen)


def _operand(context: Any, builder: IRBuilder, value: Value, kind: Any, result: Any) -> Value:
    """Integers become int64, and floats fill a vector of the result's type."""
    if isinstance(kind, Vector):
        return _resized(builder, value, kind.lanes)
    if isinstance(kind, types.Integer):
        return context.cast(builder, value, kind, types.int64)
    if isinstance(kind, types.Float) and isinstance(result, Vector):
        return _broadcast(builder, context.cast(builder, value, kind, result.dtype), result.lanes)
    return value


def instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that emits LLVM code callable in kernels.

    `result` maps the types of the arguments to that of the result. An argument that is annotated
    as `int` must be a constant of the compilation, and both functions get it as a Python number.
    """

    def register(emit: Callable[..., Any]) -> Any:
        fixed = [each.annotation is int for each in inspect.signature(emit).parameters.values()][1:]

        @functools.wraps(emit)
        def define(_: Any, *kinds: Any) -> Any:
            known = [
                kind.literal_value if f else kind for kind, f in zip(kinds, fixed, strict=True)
            ]
            out = result(*known)

            def lower(context: Any, builder: IRBuilder, _: Any, values: Any) -> Value:
                operands = (
                    kind if isinstance(kind, int) else _operand(context, builder, value, kind, out)
                    for value, kind in zip(values, known, strict=True)
                )
                emitted = emit(builder, *operands)
                is_vector = isinstance(out, Vector)
                return _resized(builder, emitted, _padded(out.lanes)) if is_vector else emitted

            return out(*kinds), lower

        return intrinsic(prefer_literal=True)(define)

    return register


def _define_operator(function: Callable[..., Any], opcode: str) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(function, Vector, types.Any)
    def _(context: Any, builder: IRBuilder, signature: Any, values: Any) -> Value:
        right = _operand(context, builder, values[1], signature.args[1], signature.return_type)
        right = _resized(builder, right, values[0].type.count)
        return getattr(builder, opcode)(values[0], right, flags=["contract"])


for _function, _opcode in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define_operator(_function, _opcode)


def _retyped(vector: Value, element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, vector.type.count)


def _constant(like: Value, value: float) -> Value:
    return like.type([value] * like.type.count)


def _shuffle(builder: IRBuilder, vector: Value, lanes: Iterable[int]) -> Value:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(lanes))


def _broadcast(builder: IRBuilder, scalar: Value, lanes: int) -> Value:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return _shuffle(builder, single, [0] * lanes)


def _address(builder: IRBuilder, pointer: Value, offset: Value, lanes: int) -> Value:
    element = builder.gep(pointer, [offset])
    return builder.bitcast(element, ir.VectorType(pointer.type.pointee, lanes).as_pointer())


def _call(builder: IRBuilder, name: str, result: ir.Type, *arguments: Value) -> Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _first(vector: Vector, *_: Any) -> Vector:
    return vector


@instruction(lambda pointer: types.boolean)
def given(builder: IRBuilder, pointer: Value) -> Value:
    """Whether an optional argument of a kernel is there."""
    return builder.icmp_unsigned("!=", pointer, pointer.type(None))


@instruction(lambda pointer, offset, lanes: Vector(pointer.dtype, lanes))
def load(builder: IRBuilder, pointer: Value, offset: Value, lanes: int) -> Value:
    vector = builder.load(_address(builder, pointer, offset, lanes), align=1)
    if vector.type.element != I16:
        return vector
    bits = builder.zext(vector, _retyped(vector, I32))
    return builder.bitcast(builder.shl(bits, _constant(bits, 16)), _retyped(bits, FLOAT))


def _to_bfloat16(builder: IRBuilder, vector: Value) -> Value:
    bits = builder.bitcast(vector, _retyped(vector, I32))
    odd = builder.and_(builder.lshr(bits, _constant(bits, 16)), _constant(bits, 1))
    rounded = builder.add(bits, builder.add(odd, _constant(bits, 0x7FFF)))  # Ties go to even.
    is_nan = builder.fcmp_unordered("uno", vector, vector)
    bits = builder.select(is_nan, _constant(bits, 0x7FC00000), rounded)
    return builder.trunc(builder.lshr(bits, _constant(bits, 16)), _retyped(bits, I16))


@instruction(lambda pointer, offset, vector: types.none)
def store(builder: IRBuilder, pointer: Value, offset: Value, vector: Value) -> None:
    """Rounds to the pointer's type."""
    element = pointer.type.pointee
    if element == I16:
        vector = _to_bfloat16(builder, vector)
    elif element != vector.type.element:
        vector = builder.fptrunc(vector, _retyped(vector, element))
    builder.store(vector, _address(builder, pointer, offset, vector.type.count), align=1)


def _first_lanes(builder: IRBuilder, count: Value, lanes: int) -> Value:
    bound = _broadcast(builder, builder.trunc(count, I32), lanes)
    return builder.icmp_signed("<", bound.type(list(range(lanes))), bound)


@instruction(lambda pointer, offset, count, lanes: Vector(pointer.dtype, lanes))
def load_first(
    builder: IRBuilder, pointer: Value, offset: Value, count: Value, lanes: int
) -> Value:
    """`count` float32 numbers, followed by zeros. This is quick only with AVX-512."""
    kind, mask = ir.VectorType(FLOAT, lanes), _first_lanes(builder, count, lanes)
    address = _address(builder, pointer, offset, lanes)
    return _call(
        builder, f"llvm.masked.load.v{lanes}f32.p0", kind, address, I32(4), mask, kind(None)
    )


@instruction(lambda pointer, offset, count, vector: types.none)
def store_first(
    builder: IRBuilder, pointer: Value, offset: Value, count: Value, vector: Value
) -> None:
    """The counterpart of `load_first`."""
    lanes = vector.type.count
    address, mask = _address(builder, pointer, offset, lanes), _first_lanes(builder, count, lanes)
    _call(
        builder, f"llvm.masked.store.v{lanes}f32.p0", ir.VoidType(), vector, address, I32(4), mask
    )


@instruction(lambda pointer, offset: pointer)
def advanced(builder: IRBuilder, pointer: Value, offset: Value) -> Value:
    """The address of a later element, so that one allocation can hold several arrays."""
    return builder.gep(pointer, [offset])


@instruction(lambda pointer: types.CPointer(types.uint64))
def as_words(builder: IRBuilder, pointer: Value) -> Value:
    """The same memory, in units of eight bytes."""
    return builder.bitcast(pointer, I64.as_pointer())


@instruction(lambda pointer, offset, lanes: types.none)
def prefetch(builder: IRBuilder, pointer: Value, offset: Value, lanes: int) -> None:
    """Asks for what `load` would read. No address is an error."""
    start = builder.bitcast(builder.gep(pointer, [offset]), ir.IntType(8).as_pointer())
    size = lanes * {I16: 2, I32: 4, FLOAT: 4}.get(pointer.type.pointee, 8)
    # Rows of other sizes start anywhere in a line, and may end in one more.
    straddles = CACHE_LINE % size and size % CACHE_LINE
    for byte in [*range(0, size, CACHE_LINE), *([size - 1] if straddles else [])]:
        line = builder.gep(start, [I32(byte)])
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))


@instruction(lambda like, value, lanes: Vector(like.dtype, lanes))
def full(builder: IRBuilder, like: Value, value: Value, lanes: int) -> Value:
    """A float in every lane, at the precision of a pointer or vector."""
    return value


@instruction(lambda vector, times: Vector(vector.dtype, vector.lanes * times))
def repeat(builder: IRBuilder, vector: Value, times: int) -> Value:
    """Each lane `times` times in a row."""
    return _shuffle(builder, vector, (i // times for i in range(vector.type.count * times)))


@instruction(lambda vector, size: Vector(vector.dtype, vector.lanes // size))
def sum_groups(builder: IRBuilder, vector: Value, size: int) -> Value:
    """The sum of each run of `size` lanes."""
    groups = vector.type.count // size
    if size & (size - 1):  # Zeros fill each run to a power of two.
        places = [(group, lane) for group in range(groups) for lane in range(_padded(size))]
        chosen = [group * size + lane if lane < size else groups * size for group, lane in places]
        mask = ir.VectorType(I32, len(chosen))(chosen)
        vector, size = builder.shuffle_vector(vector, vector.type(None), mask), _padded(size)
    while size > 1:
        # Whole registers add without a shuffle. Within them, neighbours are the cheapest pairs.
        gap = size // 2 if size > 16 or groups == 1 else 1
        low = [lane for lane in range(groups * size) if not lane & gap]
        high = _shuffle(builder, vector, [lane + gap for lane in low])
        vector, size = builder.fadd(_shuffle(builder, vector, low), high), size // 2
    return vector


@instruction(lambda vector: vector.dtype)
def first(builder: IRBuilder, vector: Value) -> Value:
    return builder.extract_element(vector, I32(0))


@instruction(_first)
def skip_lanes(builder: IRBuilder, vector: Value, count: Value) -> Value:
    """Zeros in place of the first `count` lanes."""
    skipped = _first_lanes(builder, count, vector.type.count)
    return builder.select(skipped, vector.type(None), vector)


@instruction(_first)
def if_greater(builder: IRBuilder, left: Value, right: Value, then: Value, other: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), then, other)


@instruction(_first)
def if_equal(builder: IRBuilder, left: Value, right: Value, then: Value, other: Value) -> Value:
    return builder.select(builder.fcmp_ordered("==", left, right), then, other)


@instruction(_first)
def or_nan(builder: IRBuilder, vector: Value, witness: Value) -> Value:
    """NaN in the lanes where `witness` has it, which a comparison would have lost."""
    return builder.select(builder.fcmp_unordered("uno", witness, witness), witness, vector)


@instruction(_first)
def maximum(builder: IRBuilder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@instruction(_first)
def sqrt(builder: IRBuilder, vector: Value) -> Value:
    name = f"llvm.sqrt.v{vector.type.count}f{32 if vector.type.element == FLOAT else 64}"
    return _call(builder, name, vector.type, vector)


@instruction(_first)
def exp(builder: IRBuilder, x: Value) -> Value:
    """For arguments up to 0, as after a shift by their maximum. Subnormal results are 0."""
    single = x.type.element == FLOAT
    integer, mantissa, bias, terms = (I32, 23, 127, 8) if single else (I64, 52, 1023, 14)

    def multiply_add(left: Value, right: Value, added: Value) -> Value:
        product = builder.fmul(left, right, flags=["contract"])
        return builder.fadd(product, added, flags=["contract"])

    # Adding this rounds x / log(2) to an integer k, and leaves k + bias in the lowest bits.
    rounder = _constant(x, 1.5 * 2**mantissa + bias)
    shifted = multiply_add(x, _constant(x, 1 / math.log(2)), rounder)
    k, rest = builder.fsub(shifted, rounder), x
    for part in (355 / 512, -2.1219444005469058e-4):  # log(2), of which k times the first is exact
        rest = multiply_add(k, _constant(x, -part), rest)
    # Taylor's series, summed in pairs, which leaves the processor less to wait for.
    series = [_constant(x, 1 / math.factorial(power)) for power in range(terms)]
    while len(series) > 1:
        pairs = zip(series[::2], series[1::2], strict=False)
        series = [multiply_add(high, rest, low) for low, high in pairs] + series[len(series) & ~1 :]
        rest = builder.fmul(rest, rest)
    bits = builder.bitcast(shifted, _retyped(x, integer))
    scale = builder.bitcast(builder.shl(bits, _constant(bits, mantissa)), x.type)
    tiny = builder.fcmp_ordered("<", x, _constant(x, (1 - bias) * math.log(2)))
    return builder.select(tiny, x.type(None), builder.fmul(series[0], scale))


@instruction(lambda like, counter: like)
def uniform(builder: IRBuilder, like: Value, counter: Value) -> Value:
    """Numbers in [0, 1) that depend only on `counter` plus the lane, by the SplitMix64 hash."""
    state = _broadcast(builder, counter, like.type.count)
    state = builder.add(state, state.type(list(range(like.type.count))))
    for factor, shift in SPLITMIX:
        state = builder.mul(state, _constant(state, factor))
        top = builder.lshr(state, _constant(state, shift))
        state = builder.xor(state, top)
    top = builder.trunc(top, _retyped(state, I32))
    return builder.fmul(builder.sitofp(top, like.type), _constant(like, 2**-24))


@instruction(lambda vector: types.int64)
def nonzero_bits(builder: IRBuilder, vector: Value) -> Value:
    """One bit for each of up to 64 lanes. NaN is not zero."""
    marks = builder.fcmp_unordered("!=", vector, vector.type(None))
    return builder.zext(builder.bitcast(marks, ir.IntType(vector.type.count)), I64)


@instruction(lambda word: types.int64)
def count_bits(builder: IRBuilder, word: Value) -> Value:
    return builder.ctpop(word)


@instruction(lambda word: types.int64)
def lowest_bit(builder: IRBuilder, word: Value) -> Value:
    return builder.cttz(word, ir.IntType(1)(0))
