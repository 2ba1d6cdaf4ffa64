"""From typed Python to LLVM's instructions, in fewer than numba would take.

numba puts each value through memory, and leaves LLVM to take it out again: some seventy
instructions for a slice. Every later step takes time in proportion. Here the commonest operations
are written directly, and all else is left to numba. Nothing counts references.
"""

import collections
import functools
import operator
from typing import Any

import llvmlite.ir
from numba import types
from numba.core import cgutils, ir, lowering
from numba.core.typing.arraydecl import get_array_index_type
from numba.np.arrayobj import fix_integer_index, load_item, store_item

_NUMBERS = types.Number, types.Boolean


class _Builder(llvmlite.ir.IRBuilder):
    """Takes a field straight from the instruction that put it in its struct."""

    def extract_value(self, whole: Any, index: Any, name: str = "") -> Any:
        path = list(index) if isinstance(index, list | tuple) else [index]
        source = whole
        while isinstance(source, llvmlite.ir.InsertValue) and len(source.indices) == len(path):
            if list(source.indices) == path:
                return source.value
            source = source.aggregate
        return super().extract_value(whole, index, name)


class _Fields:
    """The fields of a struct, such as an array or a slice, by name."""

    def __init__(self, lower: Any, kind: Any, value: Any) -> None:
        self._builder = lower.builder
        self._model = lower.context.data_model_manager[kind]
        self._value = value

    def __getattr__(self, name: str) -> Any:
        return self._builder.extract_value(self._value, self._model.get_field_position(name))


def _is_plain(array: Any, index: Any) -> bool:
    """Whether a C-ordered array is indexed by integers, and on its last axis perhaps by a:b."""
    if not (isinstance(array, types.Array) and array.layout == "C"):
        return False
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if len(indices) == array.ndim and indices[-1:] == [types.slice2_type]:
        indices.pop()
    return all(isinstance(each, types.Integer) for each in indices)


class Lower(lowering.Lower):
    """numba's lowering of one function, with short cuts."""

    def init(self) -> None:
        assignments = (
            each for block in self.blocks.values() for each in block.find_insts(ir.Assign)
        )
        self._assignments = collections.Counter(each.target.name for each in assignments)
        self._values: dict[str, Any] = {}  # of the variables that need no memory
        self._operators: dict[Any, Any] = {}

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = _Builder(self.entry_block)
        # A call costs little beside two `for` loops, which in the caller would lack registers.
        loops = [each for block in self.blocks.values() for each in block.find_exprs("getiter")]
        if len(loops) > 1 and not description.inline:
            self.function.attributes.add("noinline")

    def pre_block(self, block: Any) -> None:
        """numba looks here for `del` and `try`, which a loop has not."""

    def getvar(self, name: str) -> Any:
        if name not in self.varmap:
            kind = self.context.get_value_type(self.typeof(name))
            self.varmap[name] = cgutils.alloca_once(self.builder, kind)
        return self.varmap[name]

    def loadvar(self, name: str) -> Any:
        return self._values[name] if name in self._values else self.builder.load(self.getvar(name))

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        # In SSA form, a variable's only assignment dominates its uses.
        if self._assignments[name] == 1 and name not in self.varmap:
            self._values[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def _load(self, variable: Any, kind: Any) -> Any:
        return self._cast(self.loadvar(variable.name), self.typeof(variable.name), kind)

    def _cast(self, value: Any, kind: Any, wanted: Any) -> Any:
        return self.context.cast(self.builder, value, kind, wanted)

    def _struct(self, kind: Any, **fields: Any) -> Any:
        model = self.context.data_model_manager[kind]
        whole = model.get_value_type()(None)
        for name, value in fields.items():
            whole = self.builder.insert_value(whole, value, model.get_field_position(name))
        return whole

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        if expression.op in ("pair_first", "pair_second"):
            pair = self.loadvar(expression.value.name)
            return self.builder.extract_value(pair, int(expression.op == "pair_second"))
        if expression.op == "getiter" and self._counts_by_one(expression.value):
            return self._counter(kind, expression.value)
        return super().lower_expr(kind, expression)

    def _counts_by_one(self, variable: Any) -> bool:
        kind = self.typeof(variable.name)
        if not isinstance(kind, types.RangeType):
            return False
        call, *others = self.func_ir._definitions[variable.name]
        if others or getattr(call, "op", "") != "call" or call.vararg or len(call.args) > 2:
            return False
        return getattr(self.typeof(call.func.name), "typing_key", None) is range

    def _counter(self, kind: Any, variable: Any) -> Any:
        """The iterator of range(start, stop)."""
        builder = self.builder
        span = _Fields(self, self.typeof(variable.name), self.loadvar(variable.name))
        start = span.start
        stop = span.stop
        count = self._positive_part(builder.sub(stop, start))
        return self._struct(
            kind,
            iter=cgutils.alloca_once_value(builder, start),
            stop=stop,
            step=start.type(1),
            count=cgutils.alloca_once_value(builder, count),
        )

    def _positive_part(self, value: Any) -> Any:
        zero = value.type(0)
        return self.builder.select(self.builder.icmp_signed(">", value, zero), value, zero)

    def lower_binop(self, kind: Any, expression: Any, op: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        # numba first tries three ways to use a constant operand, which only a power has.
        if op is operator.pow or not all(isinstance(each, _NUMBERS) for each in signature.args):
            return super().lower_binop(kind, expression, op)
        left = self._load(expression.lhs, signature.args[0])
        right = self._load(expression.rhs, signature.args[1])
        if (op, signature.args) not in self._operators:
            typing = self.context.typing_context
            function = typing._lookup_global(op)
            exact = function.get_call_type(typing, signature.args, {})
            self._operators[op, signature.args] = self.context.get_function(function, exact)
        result = self._operators[op, signature.args](self.builder, (left, right))
        return self._cast(result, signature.return_type, kind)

    def _has_short_cut(self, array: Any, signature: Any) -> bool:
        checked = self.context.enable_boundscheck
        return not checked and _is_plain(self.typeof(array.name), signature.args[1])

    def _bound(self, index: Any, size: Any) -> Any:
        """One end of a slice, counted from the start and moved onto the axis."""
        index = fix_integer_index(self.context, self.builder, types.intp, index, size)
        is_within = self.builder.icmp_signed("<", index, size)
        return self.builder.select(is_within, self._positive_part(index), size)

    def _locate(self, array: Any, index: Any, kind: Any) -> tuple[Any, list[Any]]:
        """The address of array[index], and its shape. `kind` is the type to read the index as."""
        builder = self.builder
        fields = _Fields(self, self.typeof(array.name), self.loadvar(array.name))
        sizes = cgutils.unpack_tuple(builder, fields.shape)
        value = self._load(index, kind)
        is_tuple = isinstance(kind, types.BaseTuple)
        kinds = list(kind) if is_tuple else [kind]
        values = cgutils.unpack_tuple(builder, value) if is_tuple else [value]
        shape = sizes[len(kinds) :]
        offset = None
        for kind, value, size in zip(kinds, values, sizes, strict=False):
            if kind == types.slice2_type:
                ends = _Fields(self, kind, value)
                first = self._bound(ends.start, size)
                shape = [self._positive_part(builder.sub(self._bound(ends.stop, size), first))]
            else:
                first = fix_integer_index(self.context, builder, kind, value, size)
            offset = first if offset is None else builder.add(builder.mul(offset, size), first)
        for size in sizes[len(kinds) :]:
            offset = builder.mul(offset, size)
        return builder.gep(fields.data, [offset]), shape

    def _view(self, array: Any, kind: Any, address: Any, shape: list[Any]) -> Any:
        builder = self.builder
        whole = _Fields(self, self.typeof(array.name), self.loadvar(array.name))
        strides = cgutils.unpack_tuple(builder, whole.strides)[-len(shape) :]
        return self._struct(
            kind,
            meminfo=whole.meminfo,
            parent=whole.parent,
            nitems=functools.reduce(builder.mul, shape),
            itemsize=whole.itemsize,
            data=address,
            shape=cgutils.pack_array(builder, shape),
            strides=cgutils.pack_array(builder, strides),
        )

    def lower_getitem(
        self, kind: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if not self._has_short_cut(array, signature):
            return super().lower_getitem(kind, expression, array, index, signature)
        address, shape = self._locate(array, index, signature.args[1])
        if shape:
            item = self._view(array, signature.return_type, address, shape)
        else:
            item = load_item(self.context, self.builder, self.typeof(array.name), address)
        return self._cast(item, signature.return_type, kind)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        kind = self.typeof(array.name)
        is_short = self._has_short_cut(array, signature)
        if not is_short or get_array_index_type(kind, signature.args[1]).result != kind.dtype:
            super().lower_setitem(array, index, value, signature)
            return
        address, _ = self._locate(array, index, signature.args[1])
        item = self._cast(self._load(value, signature.args[2]), signature.args[2], kind.dtype)
        store_item(self.context, self.builder, kind, item, address)
