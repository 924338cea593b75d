"""What the loops need of the CPU, and Numba has no words for."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

Pointer = Any

SQUARE = 8

_BYTES, _WORD = ir.IntType(8).as_pointer(), ir.IntType(32)


def _pointer(typing: Any, address: Any, like: Any) -> Any:
    """An address as a pointer of the same type as `like`."""
    return like(numba.int64, like), lambda context, builder, _, args: builder.inttoptr(args[0], args[1].type)


def _advanced(typing: Any, items: Any, count: Any) -> Any:
    """A pointer to so many items further on."""
    return items(items, numba.int64), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


def _address_at(typing: Any, items: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(builder.gep(args[0], [args[1]]), args[1].type)

    return numba.int64(items, numba.int64), emit


def _prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _WORD, _WORD, _WORD])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [_BYTES], kind)
        for_reading, into_level_2, of_data = _WORD(0), _WORD(2), _WORD(1)
        builder.call(hint, [builder.inttoptr(args[0], _BYTES), for_reading, into_level_2, of_data])

    return numba.void(numba.int64), emit


def _turn_square(typing: Any, columns: Any, row: Any, column: Any, out: Any, width: Any) -> Any:
    """Copy `SQUARE` rows of as many columns, which are given by their addresses, to their place in a matrix."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        addresses, first_row, first_column, matrix, row_length = args
        item = context.get_value_type(out.dtype)
        vector, numbers = ir.VectorType(item, SQUARE), [first_row.type(number) for number in range(SQUARE)]

        def at(base: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())

        starts = [builder.load(builder.gep(addresses, [builder.add(first_column, number)])) for number in numbers]
        lines = [builder.load(at(builder.inttoptr(start, matrix.type), first_row), align=1) for start in starts]
        # Interleaving each line with the one half a square further, log2(SQUARE) times, transposes the square.
        half = SQUARE // 2
        woven = [number // 2 + number % 2 * SQUARE for number in range(2 * SQUARE)]
        masks = [ir.VectorType(_WORD, SQUARE)(own) for own in (woven[:SQUARE], woven[SQUARE:])]
        for _ in range(half.bit_length()):
            lines = [builder.shuffle_vector(lines[i], lines[i + half], mask) for i in range(half) for mask in masks]
        for number, line in zip(numbers, lines, strict=True):
            offset = builder.add(builder.mul(builder.add(first_row, number), row_length), first_column)
            builder.store(line, at(matrix, offset), align=1)

    return numba.void(columns, numba.int64, numba.int64, out, numba.int64), emit


address_at: Any = intrinsic(_address_at)
advanced: Any = intrinsic(_advanced)
pointer: Any = intrinsic(_pointer)
prefetch: Any = intrinsic(_prefetch)
turn_square: Any = intrinsic(_turn_square)
