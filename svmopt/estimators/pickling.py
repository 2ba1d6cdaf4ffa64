"""How an estimator is pickled: as plain state, so that no private class or module is named."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from svmopt import backends
from svmopt.backends.adapters.custom import Custom, restored
from svmopt.estimators.packing import packed, unpacked
from svmopt.model import old_pickles
from svmopt.model.state import VERSION, VERSION_KEY, State, is_versioned
from svmopt.training.search import Search
from svmopt.training.trained import Trained


class _Record(NamedTuple):
    """An attribute that is an object of svmopt's, and its way to a state and back."""

    kind: type
    to_state: Callable[[Any], State]
    from_state: Callable[[State], Any]


_RECORDS = {
    "model_": _Record(Trained, packed, unpacked),
    "search_": _Record(Search, Search.state, Search.from_state),
}
_BACKEND_KEY = "_svmopt_backend"  # in the place of `backend`, if that is an object of svmopt's
_BUILT_IN = {name for _, name in backends.TABLE.values()}


class Pickled:
    """The pickle is the estimator's attributes, with svmopt's own objects as their states."""

    def __getstate__(self) -> State:
        state = {VERSION_KEY: VERSION, **vars(self)}
        for name, record in _RECORDS.items():
            if isinstance(state.get(name), record.kind):
                state[name] = record.to_state(state[name])
        if described := _described(state.get("backend")):
            state |= {"backend": None, _BACKEND_KEY: described}
        return state

    def __setstate__(self, state: State) -> None:
        state = dict(state) if is_versioned(state) else old_pickles.estimator_state(state)
        state.pop(VERSION_KEY, None)
        for name, record in _RECORDS.items():
            if isinstance(state.get(name), dict):
                state[name] = record.from_state(state[name])
        if _BACKEND_KEY in state:
            state["backend"] = _backend(state.pop(_BACKEND_KEY))
        vars(self).update(state)

    def __copy__(self) -> Self:
        """Quicker than through the state."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


@dataclass(frozen=True)
class _Marked:
    """A `@svmopt.backend` function. In a pickle it is plain values, and in a copy it is itself."""

    backend: Custom

    def __reduce__(self) -> tuple[Any, ...]:
        _, (pickled, name) = self.backend.__reduce__()
        return dict, ({"pickled": pickled, "name": name},)

    def __deepcopy__(self, _: object) -> Self:
        return self


def _described(backend: Any) -> State | _Marked | None:
    """What stands for a built-in options object or a marked function; None for anything else."""
    if type(backend) is Custom:
        return _Marked(backend)
    name = type(backend).__name__
    if name in _BUILT_IN and type(backend) is getattr(backends, name):
        return {"class": name, "options": backend.options()}
    return None


def _backend(described: State | _Marked) -> Any:
    if isinstance(described, _Marked):
        return described.backend
    if "class" in described:
        return getattr(backends, described["class"])(**described["options"])
    return restored(described["pickled"], described["name"])
