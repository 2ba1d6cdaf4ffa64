"""From typed Python to LLVM's instructions, in fewer than numba would take.

numba puts each value through memory, and leaves LLVM to take it out again: some seventy
instructions for a slice. Every later step takes time in proportion. Here the commonest operations
are written directly, and all else is left to numba. Nothing counts references.
"""

import collections
import operator
from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering
from numba.core.typing.arraydecl import get_array_index_type
from numba.cpython.builtins import do_minmax
from numba.np.arrayobj import load_item, store_item

from svmopt.arrays.numba_internals.inference import Remembering, comparison_of
from svmopt.arrays.numba_internals.structs import Array, Builder, Struct, is_plain

_NUMBERS = types.Number, types.Boolean


class Lower(lowering.Lower):
    """numba's lowering of one function, with short cuts."""

    def init(self) -> None:
        blocks = self.blocks.values()
        targets = (each.target.name for block in blocks for each in block.find_insts(ir.Assign))
        self._assignments = collections.Counter(targets)
        self._values: dict[str, Any] = {}  # of the variables that need no memory
        self._typing = Remembering(self.context.typing_context)

    def setup_function(self, description: Any) -> None:
        super().setup_function(description)
        self.builder = Builder(self.entry_block)
        if not description.inline and self._outweighs_a_call():
            self.function.attributes.add("noinline")

    def _outweighs_a_call(self) -> bool:
        """Inlined, such a function is compiled at each use, and its loops lack registers."""
        loops = [each for block in self.blocks.values() for each in block.find_exprs("getiter")]
        return len(loops) > 1 or hasattr(self.func_ir.func_id.func, "is_whole_pass")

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

    def _cast(self, value: Any, kind: Any, wanted: Any) -> Any:
        return self.context.cast(self.builder, value, kind, wanted)

    def _load(self, variable: Any, kind: Any) -> Any:
        return self._cast(self.loadvar(variable.name), self.typeof(variable.name), kind)

    def _struct(self, variable: Any, form: Any = Struct) -> Any:
        name = variable.name
        return form(self.context, self.builder, self.typeof(name), self.loadvar(name))

    def _is_array(self, variable: Any) -> bool:
        return isinstance(self.typeof(variable.name), types.Array)

    def lower_expr(self, kind: Any, expression: Any) -> Any:
        op = expression.op
        if op in ("pair_first", "pair_second"):
            return getattr(self._struct(expression.value), op.removeprefix("pair_"))
        if op == "getattr" and expression.attr == "shape" and self._is_array(expression.value):
            return self._struct(expression.value).shape
        if op == "getiter" and self._counts_by_one(expression.value):
            return self._counter(kind, self._struct(expression.value))
        return super().lower_expr(kind, expression)

    def _counts_by_one(self, variable: Any) -> bool:
        call, *others = self.func_ir._definitions[variable.name]
        if others or getattr(call, "op", "") != "call" or call.vararg or len(call.args) > 2:
            return False
        return getattr(self.typeof(call.func.name), "typing_key", None) is range

    def _counter(self, kind: Any, span: Struct) -> Any:
        """The iterator of range(start, stop)."""
        builder = self.builder
        start = span.start
        stop = span.stop
        count = builder.positive_part(builder.sub(stop, start))
        return Struct(self.context, builder, kind).having(
            iter=cgutils.alloca_once_value(builder, start),
            stop=stop,
            step=start.type(1),
            count=cgutils.alloca_once_value(builder, count),
        )

    def lower_binop(self, kind: Any, expression: Any, op: Any) -> Any:
        signature = self.fndesc.calltypes[expression]
        # numba first tries three ways to use a constant operand, which only a power has.
        if op is operator.pow or not all(isinstance(each, _NUMBERS) for each in signature.args):
            return super().lower_binop(kind, expression, op)
        left = self._load(expression.lhs, signature.args[0])
        right = self._load(expression.rhs, signature.args[1])
        function = self._typing.resolve_value_type(op)
        exact = self._typing.resolve_function_type(function, signature.args, {})
        result = self.context.get_function(function, exact)(self.builder, (left, right))
        return self._cast(result, signature.return_type, kind)

    def _lower_call_normal(self, function: Any, call: Any, signature: Any) -> Any:
        key = getattr(function, "typing_key", None)
        if comparison := comparison_of(function, signature.args):
            values = self.fold_call_args(function, signature, call.args, call.vararg, call.kws)
            return do_minmax(self.context, self.builder, signature.args, values, comparison)
        if key is len and call.args and self._is_array(call.args[0]):
            return self.builder.extract_value(self._struct(call.args[0]).shape, 0)
        if key == "array.reshape" and self._is_square(call, signature):
            return self._square(call, signature)
        return super()._lower_call_normal(function, call, signature)

    def _is_square(self, call: Any, signature: Any) -> bool:
        """Whether it is reshape(m, m), for which numba would compile a search for a size of −1."""
        names = [each.name for each in call.args]
        return len(names) == 2 and names[0] == names[1] and signature.recvr.layout == "C"

    def _square(self, call: Any, signature: Any) -> Any:
        builder = self.builder
        array = Array(self.context, builder, signature.recvr, self.loadvar(call.func.name))
        m = builder.positive_part(self._load(call.args[0], types.intp))
        with cgutils.if_unlikely(
            builder, builder.icmp_signed("!=", builder.mul(m, m), array.nitems)
        ):
            self.return_exception(ValueError, ("reshape must keep the array's size",))
        return array.view(signature.return_type, array.data, [m, m])

    def _has_short_cut(self, array: Any, signature: Any) -> bool:
        is_checked = self.context.enable_boundscheck
        return not is_checked and is_plain(self.typeof(array.name), signature.args[1])

    def lower_getitem(
        self, kind: Any, expression: Any, variable: Any, index: Any, signature: Any
    ) -> Any:
        if not self._has_short_cut(variable, signature):
            return super().lower_getitem(kind, expression, variable, index, signature)
        array = self._struct(variable, Array)
        address, shape = array.locate(signature.args[1], self._load(index, signature.args[1]))
        if shape:
            item = array.view(signature.return_type, address, shape)
        else:
            item = load_item(self.context, self.builder, array.kind, address)
        return self._cast(item, signature.return_type, kind)

    def lower_setitem(self, variable: Any, index: Any, value: Any, signature: Any) -> None:
        kind, index_kind, value_kind = signature.args
        is_short = self._has_short_cut(variable, signature)
        if not is_short or get_array_index_type(kind, index_kind).result != kind.dtype:
            super().lower_setitem(variable, index, value, signature)
            return
        address, _ = self._struct(variable, Array).locate(index_kind, self._load(index, index_kind))
        item = self._cast(self._load(value, value_kind), value_kind, kind.dtype)
        store_item(self.context, self.builder, kind, item, address)
