"""What a loop cannot say in Python: calls to BLAS, and single LLVM instructions."""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_INT32 = ir.IntType(32)
_READ, _KEEP_NEAREST, _DATA = _INT32(0), _INT32(3), _INT32(1)  # the flags of llvm.prefetch


def _by_reference(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """An argument as Fortran takes it: a pointer to an array's data, or to a copy of a scalar."""
    if isinstance(kind, types.Array):
        pointer = context.make_array(kind)(context, builder, value).data
    else:
        if isinstance(kind, types.Integer) and kind.bitwidth == 64:
            value = builder.trunc(value, _INT32)
        pointer = cgutils.alloca_once_value(builder, value)
    return builder.bitcast(pointer, cgutils.voidptr_t)


def fortran_routine(module: str, routine: str) -> Any:
    """SciPy's BLAS or LAPACK `routine`, for compiled code. It takes its arguments as one tuple.

    It is linked by name, not by address, so that its callers can be cached on disk.
    """
    symbol = f"svmopt_{routine}"
    address = get_cython_function_address(f"scipy.linalg.cython_{module}", routine)
    llvmlite.binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        pointers = [_by_reference(context, builder, kind, value) for kind, value in arguments]
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        # LAPACK reports through its last argument.
        return builder.load(builder.bitcast(pointers[-1], _INT32.as_pointer()))

    return intrinsic(lambda _, arguments: (types.int32(arguments), generate))


@intrinsic
def same_bits(_: Any, value: Any) -> Any:
    """A float's bits as an integer of the same width, or the reverse."""
    family = "int" if value in types.real_domain else "float"
    result = getattr(types, f"{family}{value.bitwidth}")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(value), generate


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Ask for the cache line of a C-ordered array's flat `position`. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], prototype)
        builder.call(hint, [pointer, _READ, _KEEP_NEAREST, _DATA])

    return types.void(array, types.intp), generate


LANES = 16  # float32 values in a cache line


@intrinsic
def add_lanes(_: Any, target: Any, row: Any, factor: Any, source: Any, other: Any) -> Any:
    """target[row] += factor · source[other], for C-ordered float32 arrays of `LANES` columns."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def address(kind: Any, array: Any, index: Any) -> Any:
            data = context.make_array(kind)(context, builder, array).data
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])

        into = address(target, *values[:2])
        first = builder.insert_element(vector(None), values[2], _INT32(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))
        addend = builder.load(address(source, *values[3:]), align=4)
        product = builder.fmul(factors, addend, flags=["contract"])
        total = builder.fadd(builder.load(into, align=4), product, flags=["contract"])
        builder.store(total, into, align=4)

    return types.void(target, types.intp, types.float32, source, types.intp), generate
