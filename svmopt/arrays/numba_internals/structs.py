"""Arrays and numba's other structs as LLVM values that never pass through memory."""

import functools
from typing import Any

import llvmlite.ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import fix_integer_index


class Builder(llvmlite.ir.IRBuilder):
    """Takes a field straight from the instruction that put it in its struct."""

    def extract_value(self, whole: Any, index: Any, name: str = "") -> Any:
        path = list(index) if isinstance(index, list | tuple) else [index]
        source = whole
        while isinstance(source, llvmlite.ir.InsertValue) and len(source.indices) == len(path):
            if list(source.indices) == path:
                return source.value
            source = source.aggregate
        return super().extract_value(whole, index, name)

    def positive_part(self, value: Any) -> Any:
        """max(value, 0), of a signed integer."""
        zero = value.type(0)
        return self.select(self.icmp_signed(">", value, zero), value, zero)


class Struct:
    """A value of a numba type, whose fields are its attributes."""

    def __init__(self, context: Any, builder: Builder, kind: Any, value: Any = None) -> None:
        self.context = context
        self.builder = builder
        self.kind = kind
        self._model = context.data_model_manager[kind]
        self.value = self._model.get_value_type()(None) if value is None else value

    def __getattr__(self, name: str) -> Any:
        return self.builder.extract_value(self.value, self._model.get_field_position(name))

    def having(self, **fields: Any) -> Any:
        """The value with these fields replaced."""
        whole = self.value
        for name, value in fields.items():
            whole = self.builder.insert_value(whole, value, self._model.get_field_position(name))
        return whole


def is_plain(array: Any, index: Any) -> bool:
    """Whether a C-ordered array is indexed by integers, and on its last axis perhaps by a:b."""
    if not (isinstance(array, types.Array) and array.layout == "C"):
        return False
    indices = list(index) if isinstance(index, types.BaseTuple) else [index]
    if not indices:
        return False
    if len(indices) == array.ndim and indices[-1] == types.slice2_type:
        indices.pop()
    return all(isinstance(each, types.Integer) for each in indices)


class Array(Struct):
    """A C-ordered array."""

    def _bound(self, index: Any, size: Any) -> Any:
        """One end of a slice, counted from the start and moved onto the axis."""
        index = fix_integer_index(self.context, self.builder, types.intp, index, size)
        is_within = self.builder.icmp_signed("<", index, size)
        return self.builder.select(is_within, self.builder.positive_part(index), size)

    def locate(self, index_kind: Any, index: Any) -> tuple[Any, list[Any]]:
        """The address and the shape of what an index selects. The index `is_plain`."""
        builder = self.builder
        sizes = cgutils.unpack_tuple(builder, self.shape)
        is_tuple = isinstance(index_kind, types.BaseTuple)
        kinds = list(index_kind) if is_tuple else [index_kind]
        values = cgutils.unpack_tuple(builder, index) if is_tuple else [index]
        whole_axes = shape = sizes[len(kinds) :]
        offset = None
        for kind, value, size in zip(kinds, values, sizes, strict=False):
            if kind == types.slice2_type:
                ends = Struct(self.context, builder, kind, value)
                first = self._bound(ends.start, size)
                shape = [builder.positive_part(builder.sub(self._bound(ends.stop, size), first))]
            else:
                first = fix_integer_index(self.context, builder, kind, value, size)
            offset = first if offset is None else builder.add(builder.mul(offset, size), first)
        offset = functools.reduce(builder.mul, whole_axes, offset)
        return builder.gep(self.data, [offset]), shape

    def view(self, kind: Any, address: Any, shape: list[Any]) -> Any:
        """The C-ordered array of a shape that starts at an address in this one."""
        builder = self.builder
        strides = [self.itemsize]
        for size in shape[:0:-1]:
            strides.insert(0, builder.mul(size, strides[0]))
        return Struct(self.context, builder, kind).having(
            meminfo=self.meminfo,
            parent=self.parent,
            nitems=functools.reduce(builder.mul, shape),
            itemsize=strides[-1],
            data=address,
            shape=cgutils.pack_array(builder, shape),
            strides=cgutils.pack_array(builder, strides),
        )
