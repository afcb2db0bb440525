"""Compiled functions with their arguments pinned, so that compiled code can call them in turn.

Entering numba from Python costs about as much as a whole step of a small problem. A `Call` stores
its arguments once, in native layout, and one loop then runs any sequence of calls.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

Op = Callable[[], object]

_HEADER = 2  # words before the arguments: the trampoline's address, then the kernel's
_WORD = ir.IntType(64)
_kernel_addresses: dict[tuple[Any, int], int] = {}


class Call:
    """`kernel(*args)`, for a numba function that returns None.

    Arguments are numbers, arrays and (named) tuples of these. Numbers are fixed from here on;
    whatever changes between steps lives in an array.
    """

    def __init__(self, kernel: Any, *args: Any) -> None:
        self.kernel, self.args = kernel, args
        self.frame = _pin(args)
        signature = kernel, int(self.frame[0])
        if signature not in _kernel_addresses:
            _kernel_addresses[signature] = _native_address(kernel, args)
        self.frame[1] = _kernel_addresses[signature]

    def __call__(self) -> None:
        self.kernel(*self.args)


class Cycle:
    """Steps that repeat in turn, each a list of ops. Python runs only what is not a Call."""

    def __init__(self, steps: Sequence[Sequence[Op]]) -> None:
        self._steps = steps  # keeps the pinned memory alive
        self._native = all(isinstance(op, Call) for ops in steps for op in ops)
        if self._native:
            self._table = np.array([_frames(ops) for ops in steps])
        else:
            self._mixed = [_join_calls(ops) for ops in steps]

    def run(self, first: int, stop: int) -> None:
        if self._native:
            _run_table(self._table, first, stop)
            return
        steps = self._mixed
        for step in range(first, stop):
            for op in steps[step % len(steps)]:
                op()


def load_compiler() -> None:
    """Pay numba's one-off start-up, which is most of the cost of loading cached kernels."""
    _run_table(np.empty((1, 0), np.int64), 0, 0)


def _frames(calls: Any) -> list[int]:
    return [call.frame.ctypes.data for call in calls]


def _join_calls(ops: Sequence[Op]) -> list[Op]:
    joined: list[Op] = []
    for native, run in groupby(ops, lambda op: isinstance(op, Call)):
        if native:
            table = np.array([_frames(run)])
            joined.append(lambda table=table: _run_table(table, 0, 1))  # type: ignore[misc]
        else:
            joined.extend(run)
    return joined


def _native_address(kernel: Any, args: tuple[Any, ...]) -> int:
    signature = tuple(typeof(arg) for arg in args)
    kernel.compile(signature)
    compiled = kernel.overloads[signature]
    if compiled.signature.return_type != types.none:
        raise TypeError(f"the kernel {kernel.__name__} must write its result and return None")
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@njit(cache=True, nogil=True)
def _run_table(table: np.ndarray, first: int, stop: int) -> None:
    for step in range(first, stop):
        for frame in table[step % len(table)]:
            _enter(frame)


@njit(cache=True)
def _pin(args: tuple[Any, ...]) -> np.ndarray:
    frame = np.zeros(_HEADER + _words(args), np.int64)
    _store(args, frame.ctypes.data)
    return frame


@intrinsic
def _words(_: Any, args: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _WORD(context.get_abi_sizeof(context.get_value_type(args)) // 8 + 1)

    return types.int64(args), codegen


@intrinsic
def _store(_: Any, args: Any, frame: Any) -> Any:
    """Write the arguments into the frame, with a trampoline that unpacks them for the kernel."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        layout = context.get_value_type(args)
        function_type = context.call_conv.get_function_type(types.none, [types.int64])
        trampoline = ir.Function(builder.module, function_type, builder.module.get_unique_name("t"))
        trampoline.linkage = "internal"
        inner = ir.IRBuilder(trampoline.append_basic_block())
        (address,) = context.call_conv.get_arguments(trampoline)
        pinned = cgutils.unpack_tuple(inner, inner.load(_slot(inner, address, _HEADER, layout)))
        _call(context, inner, inner.load(_slot(inner, address, 1)), args.types, pinned)
        context.call_conv.return_native_none(inner)

        builder.store(builder.ptrtoint(trampoline, _WORD), _slot(builder, values[1], 0))
        borrowed = _without_owners(context, builder, args, values[0])
        builder.store(borrowed, _slot(builder, values[1], _HEADER, layout))
        return context.get_dummy_value()

    return types.none(args, frame), codegen


@intrinsic
def _enter(_: Any, frame: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _call(context, builder, builder.load(_slot(builder, values[0], 0)), [types.int64], values)
        return context.get_dummy_value()

    return types.none(frame), codegen


def _slot(builder: Any, frame: Any, word: int, layout: Any = _WORD) -> Any:
    return builder.inttoptr(builder.add(frame, _WORD(8 * word)), layout.as_pointer())


def _call(context: Any, builder: Any, address: Any, arg_types: Any, args: Any) -> None:
    """Call a function by numba's own convention, so that its exceptions reach Python."""
    convention = context.call_conv
    pointer = convention.get_function_type(types.none, arg_types).as_pointer()
    function = builder.inttoptr(address, pointer)
    status, _ = convention.call_function(builder, function, types.none, arg_types, args)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """`value` with its arrays' reference counts dropped: the Call keeps those arrays alive."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        for index, member in enumerate(kind.types):
            item = _without_owners(context, builder, member, builder.extract_value(value, index))
            value = builder.insert_value(value, item, index)
    elif not isinstance(kind, types.Number | types.Boolean | types.NoneType):
        raise TypeError(f"a kernel takes numbers, arrays and tuples of these, not {kind}")
    return value
