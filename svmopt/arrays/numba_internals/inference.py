"""The types of a loop's expressions, each worked out once.

numba tries every definition of an operator in turn, at each use and in each round of inference.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.typing import signature

_COMPARISONS = {max: operator.gt, min: operator.lt}

_answers: dict[Any, Any] = {}
_definitions: dict[Any, Any] = {}


def comparison_of(function: Any, arguments: Any) -> Any:
    """The operator behind a `max` or `min` of numbers; None for any other call.

    numba would compile a function for each such call's types.
    """
    if len(arguments) < 2 or not all(isinstance(each, types.Number) for each in arguments):
        return None
    return _COMPARISONS.get(function.typing_key) if isinstance(function, types.Function) else None


def _answer(key: Any, question: Callable[..., Any], *arguments: Any) -> Any:
    if (question, key) not in _answers:
        _answers[question, key] = question(*arguments)
    return _answers[question, key]


class Remembering:
    """numba's typing context, but for the questions that it has answered before."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """The signature of a call."""
        if not keywords and comparison_of(function, arguments):
            kinds = [types.unliteral(each) for each in arguments]
            return signature(self._context.unify_types(*kinds), *kinds)
        key = function, tuple(arguments), tuple(keywords.items())
        found = _answer(key, self._context.resolve_function_type, function, arguments, keywords)
        if found is not None and isinstance(function, types.Function):
            # A function notes the definition that it last chose, perhaps for other people's code.
            chosen = function._impl_keys
            chosen[found.args] = _definitions.setdefault(key, chosen[found.args])
        return found

    def resolve_getattr(self, *arguments: Any) -> Any:
        """The type of an attribute."""
        return _answer(arguments, self._context.resolve_getattr, *arguments)

    def resolve_setitem(self, *arguments: Any) -> Any:
        """The signature of an assignment to an item."""
        return _answer(arguments, self._context.resolve_setitem, *arguments)

    def resolve_static_getitem(self, value: Any, index: Any) -> Any:
        """The type of an item with a constant index."""
        return _answer((value, repr(index)), self._context.resolve_static_getitem, value, index)

    def resolve_value_type(self, value: Any) -> Any:
        """The type of a global. numba comes to functions only after an error, which is slow."""
        known = self._context._lookup_global(value) if callable(value) else None
        return (
            known if isinstance(known, types.Function) else self._context.resolve_value_type(value)
        )
