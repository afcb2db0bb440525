"""What numba's Python subset cannot say: addresses, and calls of C and of frames."""

import ctypes
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from dolmpi.errors import blaming

_unpinned: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

GENERATOR_FIELDS = ("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")


@intrinsic
def moved(_: Any, array: Any, offset: Any) -> Any:
    """A `Call`'s array, so many bytes further on in memory."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.data = cgutils.pointer_add(builder, view.data, values[1])
        return view._getvalue()

    return array(array, offset), codegen


@intrinsic
def as_generator(_: Any, words: Any) -> Any:
    """The numpy generator that has these GENERATOR_FIELDS. Python keeps it alive."""
    example = np.random.default_rng(0)
    kinds = typeof(example), typeof(example.bit_generator)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        generator, bits = (cgutils.create_struct_proxy(kind)(context, builder) for kind in kinds)
        for name, word in zip(
            GENERATOR_FIELDS, cgutils.unpack_tuple(builder, *values), strict=True
        ):
            setattr(bits, name, word)
        generator.bit_generator = bits._getvalue()
        return generator._getvalue()

    return kinds[0](words), codegen


@intrinsic
def enter_blaming(_: Any, frame: Any, agent: Any) -> Any:
    """Run a `Call`'s frame, as `with blaming(agent)` would. numba's own `except` cannot see what
    it caught, so the exception is made a Python one here."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, status = context.call_conv, _emit_call(context, builder, values[0])
        with cgutils.if_unlikely(builder, status.is_error):
            python = context.get_python_api(builder)
            lock = python.gil_ensure()
            convention.raise_error(builder, python, status)
            error, number = _take_error(builder, python), python.long_from_longlong(values[1])
            blame = python.unserialize(python.serialize_object(_raise_blaming))
            python.call_function_objargs(blame, [error, number])
            for each in (error, number, blame):
                python.decref(each)
            python.gil_release(lock)
            convention.return_exc(builder)
        return context.get_dummy_value()

    return types.none(frame, agent), codegen


def _take_error(builder: Any, python: Any) -> Any:
    """Clear Python's pending exception, and give it as an object."""
    kind, error, trace = slots = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
    python.err_fetch(*slots)
    signature = ir.FunctionType(ir.VoidType(), [kind.type] * 3)
    normalise = cgutils.get_or_insert_function(
        builder.module, signature, "PyErr_NormalizeException"
    )
    builder.call(normalise, slots)
    for unused in (kind, trace):
        python.decref(builder.load(unused))
    return builder.load(error)


def _raise_blaming(error: BaseException, agent: int) -> None:
    with blaming(agent):
        raise error


def _emit_call(context: Any, builder: Any, frame: Any) -> Any:
    """Write the code that calls a frame's trampoline, and give its status."""
    convention, takes = context.call_conv, [types.int64]
    pointer = convention.get_function_type(types.none, takes).as_pointer()
    trampoline = builder.load(builder.inttoptr(frame, pointer.as_pointer()))
    return convention.call_function(builder, trampoline, types.none, takes, [frame])[0]


@intrinsic
def enter(_: Any, frame: Any) -> Any:
    """Run the frame, and pass on any exception of its kernel."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        status = _emit_call(context, builder, values[0])
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(frame), codegen


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """To numbers of the array's type, at that address."""
    kind = types.CPointer(like.dtype)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(address, like), codegen


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask the processor to start loading array[index]. An index past the end is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.none(array, types.int64), codegen


@intrinsic
def call_c(_: Any, function: Any, args: Any, result: Any) -> Any:
    """Call a C function whose arguments are handles and pointers, each passed as a word."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.unpack_tuple(builder, values[1])
        returns = context.get_value_type(result.instance_type)
        pointer = ir.FunctionType(returns, [word.type for word in words]).as_pointer()
        return builder.call(builder.inttoptr(values[0], pointer), words)

    return result.instance_type(function, args, result), codegen


def unpinned(function: Any) -> Any:
    """A numba function without its declared signatures, which would refuse read-only arrays."""
    if function._can_compile:
        return function
    if function not in _unpinned:
        _unpinned[function] = numba.jit(function.py_func, **function.targetoptions)
    return _unpinned[function]


def generator_words(generator: np.random.Generator) -> tuple[int, ...]:
    """Where numpy keeps the generator's state and functions, so that both sides draw one stream."""
    interface = generator.bit_generator.ctypes
    pointers = (getattr(interface, name.removeprefix("fnptr_")) for name in GENERATOR_FIELDS)
    return tuple(ctypes.cast(pointer, ctypes.c_void_p).value or 0 for pointer in pointers)
