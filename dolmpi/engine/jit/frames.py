"""Compiled functions with their arguments laid out once, so that compiled code can call them.

Entering numba from Python costs about as much as a whole step of a small problem. So a `Call`'s
arguments are written into a frame, as numba's calling convention has them, and one compiled loop
then runs any sequence of frames.
"""

import struct
from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import llvmlite.binding as llvm
import numpy as np
from numba import typeof, types
from numba.core.compiler_lock import global_compiler_lock

from dolmpi.engine.jit import compiled
from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.jit.intrinsics import enter

_WORD_TYPES = {"q": "i64", "Q": "i64", "d": "double", "?": "i8"}  # LLVM's, by struct code
_heads: WeakKeyDictionary[Any, dict[Any, tuple[int, int]]] = WeakKeyDictionary()  # by kernel


def frame_of(call: Call) -> int:
    """The address of the call's frame, which lasts as long as the call."""
    if call.frame is None:
        codes: list[str] = []
        words: list[Any] = []
        heads, signature = _heads.setdefault(call.kernel, {}), _flatten(call.args, codes, words)
        layout = "".join(codes)
        if signature not in heads:
            with global_compiler_lock:  # a second thread's trampoline would free the first's
                heads[signature] = _trampoline(layout)[0], _native_address(call.kernel, call.args)
        padded = layout.replace("?", "?7x")
        call.frame = np.frombuffer(struct.pack(f"QQ{padded}", *heads[signature], *words), np.int64)
    return call.frame.ctypes.data


class Cycle:
    """Steps that repeat in turn, each a list of ops. Python runs only what is not a Call."""

    def __init__(self, steps: Sequence[Sequence[Op]]) -> None:
        _run_table(np.zeros((1, 0), np.int64), 0, 0)  # loaded now, and not while others wait
        self._steps = steps  # keeps the frames and their arrays alive
        self._native = all(isinstance(op, Call) for ops in steps for op in ops)
        if self._native:
            self._table = np.array([_frames(ops) for ops in steps])
        else:
            self._mixed = [join_calls(ops) for ops in steps]

    def run(self, first: int, stop: int) -> None:
        if self._native:
            _run_table(self._table, first, stop)
            return
        steps = self._mixed
        for step in range(first, stop):
            for op in steps[step % len(steps)]:
                op()


def _frames(calls: Any) -> list[int]:
    return [frame_of(call) for call in calls]


def join_calls(ops: Sequence[Op]) -> list[Op]:
    """With one entry into compiled code for each run of Calls, which the caller keeps alive."""
    joined: list[Op] = []
    for native, run in groupby(ops, lambda op: isinstance(op, Call)):
        alike = list(run)
        joined += [partial(_run_table, np.array([_frames(alike)]), 0, 1)] if native else alike
    return joined


def _flatten(value: Any, codes: list[str], words: list[Any]) -> Any:
    """Append the words that numba passes for `value`, and return a quick stand-in for its type."""
    if isinstance(value, np.ndarray):
        # An array has no owner here, so kernels count no references: the Call keeps it alive.
        owner = parent = 0
        words += owner, parent, value.size, value.itemsize, value.ctypes.data
        words += value.shape + value.strides
        codes.append("q" * (5 + 2 * value.ndim))
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.writeable
    if isinstance(value, tuple):
        return type(value), *(_flatten(item, codes, words) for item in value)
    if isinstance(value, bool | np.bool_):
        codes.append("?")
    elif isinstance(value, int | float | np.int64 | np.uint64):
        codes.append("d" if isinstance(value, float) else "Q" if type(value) is np.uint64 else "q")
    else:
        raise TypeError(
            f"a kernel takes arrays, 64-bit numbers and tuples of these, not {type(value).__name__}"
        )
    words.append(value)
    return type(value)


def _native_address(kernel: Any, args: tuple[Any, ...]) -> int:
    signature = tuple(typeof(arg) for arg in args)
    kernel.compile(signature)
    built = kernel.overloads[signature]
    if built.signature.return_type != types.none:
        raise TypeError(f"the kernel {kernel.__name__} must write its result and return None")
    return built.library.get_pointer_to_function(built.fndesc.llvm_func_name)


@cache
def _trampoline(layout: str) -> tuple[int, Any]:
    """The address of a function that calls a frame's kernel with its words, and the code's owner.

    Numba's functions take room for a result and for an exception first, and return a status.
    """
    kinds = ["i64", *(_WORD_TYPES[code] for code in layout)]  # the kernel, then its words
    loads = "".join(
        f"%at{n} = getelementptr i64, i64* %frame, i64 {n + 1}\n"
        f"%as{n} = bitcast i64* %at{n} to {kind}*\n"
        f"%word{n} = load {kind}, {kind}* %as{n}\n"
        for n, kind in enumerate(kinds)
    )
    words = "".join(f", {kind} %word{n}" for n, kind in enumerate(kinds) if n)
    source = f"""define i32 @enter(i64 %result, i64 %exception, i64* %frame) {{
        {loads}
        %kernel = inttoptr i64 %word0 to i32 (i64, {", ".join(kinds)})*
        %status = call i32 %kernel(i64 %result, i64 %exception{words})
        ret i32 %status
    }}"""
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine.get_function_address("enter"), engine


@compiled(nogil=True)
def _run_table(table: np.ndarray, first: int, stop: int) -> None:
    for step in range(first, stop):
        for frame in table[step % len(table)]:
            enter(frame)
