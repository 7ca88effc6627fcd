"""How kernels are compiled: on first use, without the GIL, and cached on disk."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import extending, types
from numba.core.imputils import impl_ret_borrowed
from numpy.typing import DTypeLike

# "contract" allows fused multiply-add. The other fast-math flags assume away NaN or reorder sums.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
}
_INLINED: dict[str, Any] = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}

# An intrinsic is called without its first argument, which a type checker cannot follow.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def exact_float(array: np.ndarray) -> type[np.floating]:
    """The type that kernels take ``array`` in: float32 where that loses nothing, else float64."""
    return np.float32 if np.can_cast(array.dtype, np.float32) else np.float64


def for_kernels(values: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """``values`` with no gaps along its rows, as ``dtype`` or else in a type that numba reads.

    It is copied only if it must be.
    """
    if dtype is None:
        readable = values.dtype.isnative and values.dtype.char not in "e?g"
        dtype = values.dtype if readable else exact_float(values)
    ready = values.dtype == dtype and values.strides[-1] == values.itemsize
    return values if ready else np.ascontiguousarray(values, dtype)


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile for the argument types that it meets. Other kernels can call the result."""
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    # It fails where neither the package nor the home folder can be written, as in a container.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel, which is copied into its callers and so profits from their constants.

    It cannot allocate. Only kernels can call it.
    """
    return numba.njit(**_OPTIONS, **_INLINED)(function)


def strided_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `kernel`, but compiled only once whether arrays are whole, views or read-only.

    Arrays arrive with unknown strides: see `contiguous`. They can be written only if their names
    start with ``out``. Any other argument is a number. Only Python can call the result.
    """
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    dispatcher: Any = kernel(function)
    compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def general(name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return numba.typeof(value)
        readonly = not name.startswith("out")
        return types.Array(numba.from_dtype(value.dtype), value.ndim, "A", readonly=readonly)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # Numba's own types are too slow to hash on every call.
        key = tuple((a.dtype, a.ndim) if isinstance(a, np.ndarray) else type(a) for a in arguments)
        if key not in compiled:
            compiled[key] = dispatcher.compile(tuple(map(general, names, arguments)))
        return compiled[key](*arguments)

    return call


@intrinsic
def contiguous(typing_context: Any, array: Any) -> Any:
    """Promise that an array has no gaps, so that loops over it use SIMD. Nothing is checked."""
    result = array.copy(layout="C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return impl_ret_borrowed(context, builder, result, arguments[0])

    return result(array), generate
