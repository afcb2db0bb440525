"""What calling users' numba functions needs, and numba's Python subset cannot say."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from dolmpi.engine.jit.calls import emit_call
from dolmpi.errors import blaming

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
        convention, status = context.call_conv, emit_call(context, builder, values[0])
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
