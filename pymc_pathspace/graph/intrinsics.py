"""The few things that generated numba code needs to do below the level of Python."""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)


def _data(context: Any, builder: ir.IRBuilder, kind: Any, array: ir.Value) -> ir.Value:
    return context.make_array(kind)(context, builder, array).data


@intrinsic(prefer_literal=True)
def symbol_address(typing_context: Any, name: Any) -> Any:
    """The address of a named function. Unlike a number, a name can be cached on disk."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        kind = ir.FunctionType(ir.VoidType(), [])
        function = cgutils.get_or_insert_function(builder.module, kind, name.literal_value)
        return builder.ptrtoint(function, _WORD)

    return types.int64(name), generate


@intrinsic
def run_loop(typing_context: Any, address: Any, segments: Any, arrays: Any) -> Any:
    """Run a compiled loop on a tuple of C-contiguous arrays."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        table = cgutils.alloca_once(builder, _WORD, size=len(arrays))
        for i, array in enumerate(cgutils.unpack_tuple(builder, args[2])):
            word = builder.ptrtoint(_data(context, builder, arrays[i], array), _WORD)
            builder.store(word, builder.gep(table, [_WORD(i)]))
        rows = context.make_array(segments)(context, builder, args[1])
        kind = ir.FunctionType(ir.VoidType(), [table.type, rows.data.type, _WORD])
        loop = builder.inttoptr(args[0], kind.as_pointer())
        builder.call(loop, [table, rows.data, builder.extract_value(rows.shape, 0)])

    return types.void(types.int64, segments, arrays), generate


def _borrowed(context: Any, builder: ir.IRBuilder, kind: Any, value: Any, owners: Any) -> Any:
    """A value whose arrays have handed their references to the next places in `owners`."""
    if isinstance(kind, types.BaseTuple):
        items = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        borrowed = [_borrowed(context, builder, *item, owners) for item in items]
        return context.make_tuple(builder, kind, borrowed)
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    builder.store(array.meminfo, next(owners))
    array.meminfo = cgutils.voidptr_t(None)
    return array._getvalue()


@intrinsic(prefer_literal=True)
def new_owners(typing_context: Any, count: Any) -> Any:
    """Room on the stack for references to so many arrays."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        kind = ir.ArrayType(cgutils.voidptr_t, count.literal_value)
        return builder.ptrtoint(cgutils.alloca_once(builder, kind, zfill=True), _WORD)

    return types.int64(count), generate


@intrinsic
def release(typing_context: Any, owners: Any, count: Any) -> Any:
    """Give up those references."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        first = builder.inttoptr(args[0], cgutils.voidptr_t.as_pointer())
        with cgutils.for_range(builder, args[1]) as loop:
            owner = builder.load(builder.gep(first, [loop.index]))
            context.nrt.decref(builder, types.MemInfoPointer(types.voidptr), owner)

    return types.void(types.int64, types.int64), generate


@intrinsic
def attempt(typing_context: Any, wanted: Any, function: Any, arguments: Any, owners: Any) -> Any:
    """Between numba's marks of a try block, call ``function(*args)`` if `wanted` is not 0.

    If it is, or if anything has raised, the result is all zeros. A real try block branches after
    every call, and a model then takes numba five times as long to compile.

    The result's references go to the address `owners`, and it is valid until their `release`.
    Counting them from one operation to the next would take a third of a short path's time.
    """
    called = typing_context.resolve_function_type(function, tuple(arguments), {})

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        result = cgutils.alloca_once(
            builder, context.get_value_type(called.return_type), zfill=True
        )
        healthy = builder.not_(context.nrt.eh_check(builder))
        with builder.if_then(builder.and_(healthy, cgutils.is_not_null(builder, args[0]))):
            packed = context.cast(builder, args[2], arguments, called.args[0])
            builder.store(context.get_function(function, called)(builder, [packed]), result)
        first = builder.inttoptr(args[3], cgutils.voidptr_t.as_pointer())
        places = (builder.gep(first, [_WORD(i)]) for i in itertools.count())
        return _borrowed(context, builder, called.return_type, builder.load(result), places)

    return called.return_type(wanted, function, arguments, owners), generate


@intrinsic
def copy_out(typing_context: Any, address: Any, size: Any, array: Any) -> Any:
    """Copy a C-contiguous array to an address, unless that is 0. False if the size is wrong."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        source = context.make_array(array)(context, builder, args[2])
        wanted = builder.icmp_signed("!=", args[0], _WORD(0))
        fits = builder.icmp_signed("==", args[1], source.nitems)
        with builder.if_then(builder.and_(wanted, fits)):
            target = builder.inttoptr(args[0], cgutils.voidptr_t)
            cgutils.raw_memcpy(builder, target, source.data, source.nitems, source.itemsize)
        return builder.or_(builder.not_(wanted), fits)

    return types.boolean(types.int64, types.int64, array), generate
