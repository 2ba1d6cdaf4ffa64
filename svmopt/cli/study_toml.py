"""Read a study from a TOML file. See docs/study-files.md."""

import difflib
import json
import re
import reprlib
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from svmopt.cli.study import Study, about
from svmopt.cli.study_data import BUNDLED, GENERATED, Source
from svmopt.cli.user_code import UserCode
from svmopt.errors import InputError
from svmopt.study.row import one_line
from svmopt.study.stating.entrants import sweep

Types = tuple[type, ...]

_NUMBER = (float, int)
_CALLED = {
    str: "text",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}

_RULES: dict[str, Types] = {
    "tol": (*_NUMBER, list),
    "criterion": (str,),
    "seeds": (int, list),
    "time_limit": _NUMBER,
    "memory": _NUMBER,
    "repeats": (int,),
    "threads": (int,),
    "reruns": _NUMBER,
    "polish": (bool,),
    "assist": (bool,),
}
_OUTPUTS = ("out", "report", "export")
_TOP: dict[str, Types] = {
    "task": (str,),
    "data": (dict,),
    "parameters": (dict,),
    "backends": (list, dict),
    "metrics": (list, dict),
    **_RULES,
    **dict.fromkeys(_OUTPUTS, (str,)),
}
_READING: dict[str, Types] = {
    "target": (str, int),
    "ignore": (list,),
    "header": (bool,),
    "decimal": (str,),
    "zero_based": (bool,),
}
_ANY_SOURCE: dict[str, Types] = {
    "test": (str, *_NUMBER),
    "seed": (int,),
    "scale": (bool,),
    "classes": (list,),
    "task": (str,),
    "parameters": (dict,),
}
_SOURCES: dict[str, dict[str, Types]] = {  # by the key that says where the rows come from
    "file": {"file": (str,), **_READING, **_ANY_SOURCE},
    "bundled": {"bundled": (str,), **_ANY_SOURCE},
    "generated": {"generated": (str,), "options": (dict,), **_ANY_SOURCE},
}
_ANY_KEY = {name: types for own in _SOURCES.values() for name, types in own.items()}
_SLIPS = {
    r"\\": "write paths with /",
    "[\u201c\u201d\u2018\u2019]": 'quotes must be straight, as in "text"',
    r"\b(True|False)\b": "true and false are in lower case",
}
_LONGEST_LINE = 100  # characters, in a message


def read(path: Path, code: UserCode) -> Study:
    """The study in a file. Its paths are from the file's folder, and its Python files are run."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_faulty_line(text, error)}") from None
    with about(path):
        return _Reader(path.parent, code).study(table)


def _faulty_line(text: str, error: Exception) -> str:
    """The line that TOML's own message points at, with the mend for a usual slip."""
    if not (found := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    mend = next((f"; {mend}" for slip, mend in _SLIPS.items() if re.search(slip, line)), "")
    return f", in: {one_line(line, _LONGEST_LINE)}{mend}"


def _check_type(value: Any, types: Types, key: str) -> None:
    if type(value) not in types:
        wanted = [_CALLED[kind] for kind in types if kind is not int or float not in types]
        given = json.dumps(value) if isinstance(value, bool) else reprlib.repr(value)
        raise InputError(f"{key} must be {' or '.join(wanted)}, not {given}{_if_misplaced(key)}")


def _check_table(table: Mapping[str, Any], known: Mapping[str, Types], prefix: str = "") -> None:
    for key, value in table.items():
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"; did you mean {close[0]}?" if close else f"; the keys are {', '.join(known)}"
            raise InputError(f"unknown key {prefix}{key}{_if_misplaced(prefix + key) or hint}")
        _check_type(value, known[key], prefix + key)


def _if_misplaced(key: str) -> str:
    """In TOML, whatever follows a table's heading belongs to that table."""
    inside, _, last = key.rpartition(".")
    misplaced = inside and last in _TOP and last not in _ANY_SOURCE
    return f"; the study's own {last} goes above the first [table]" if misplaced else ""


def _if_dotted(key: str, table: dict[str, Any], known: Collection[str]) -> str:
    """In TOML, a dot in a bare name begins a table inside another."""
    section, _, name = key.partition(".")
    inner = next(iter(table), None)
    if inner is None or not table.keys().isdisjoint(known):
        return ""
    return f'; if "{name}.{inner}" is one name in [{section}], its dot needs those quotes'


def _check_choice(value: str, known: Sequence[str], key: str) -> None:
    if value not in known:
        raise InputError(f"{key} must be one of {', '.join(known)}, not {value!r}")


class _Reader:
    """Makes the parts of a study from a file's tables."""

    def __init__(self, folder: Path, code: UserCode) -> None:
        self._folder = folder
        self._code = code

    def study(self, table: dict[str, Any]) -> Study:
        _check_table(table, _TOP)
        if not table.get("data"):
            raise InputError(
                'there is no data; add a table such as [data.heart] file = "heart.svm"'
            )
        options = {key: table[key] for key in _RULES if key in table}
        stated = {key: self._path(table[key]) for key in _OUTPUTS if key in table}
        data = {name: self._source(f"data.{name}", own) for name, own in table["data"].items()}
        parameters = self._parameters("parameters", table.get("parameters", {}))
        if "backends" in table:
            options["backends"] = self._backends(table["backends"])
        if "metrics" in table:
            options["metrics"] = self._metrics(table["metrics"])
        return Study(data, table.get("task", Study.task), parameters, options, **stated)

    def _path(self, text: str) -> Path:
        return self._folder / Path(text).expanduser()

    def _source(self, key: str, table: Any) -> Source:
        if not isinstance(table, dict) and key.removeprefix("data.") in _ANY_KEY:
            raise InputError("a data set needs a name: head its keys with [data.NAME], not [data]")
        _check_type(table, (dict,), key)
        if all(isinstance(own, dict) for own in table.values()) and (
            hint := _if_dotted(key, table, _ANY_KEY)
        ):
            raise InputError(f"{key} has no key of a data set{hint}")
        kinds = [kind for kind in _SOURCES if kind in table]
        if len(kinds) != 1:
            _check_table(table, _ANY_KEY, f"{key}.")
            raise InputError(f"{key} needs exactly one of the keys {', '.join(_SOURCES)}")
        _check_table(table, _SOURCES[kinds[0]], f"{key}.")
        for kind, known in (("bundled", BUNDLED), ("generated", GENERATED)):
            if kind in table:
                _check_choice(table[kind], known, f"{key}.{kind}")
        own = {name: value for name, value in table.items() if name not in _READING}
        for name in ("file", "test"):
            if isinstance(own.get(name), str):
                own[name] = self._path(own[name])
                if not own[name].exists():
                    raise InputError(f"{key}.{name}: there is no file {own[name]}")
        if own.get("seed", 0) < 0:
            raise InputError(f"{key}.seed must be at least 0, not {own['seed']}")
        if "file" in table:
            own["options"] = _reading_options(table)
        own["parameters"] = self._parameters(f"{key}.parameters", table.get("parameters", {}))
        return Source(**own)

    def _parameters(self, key: str, table: dict[str, Any]) -> dict[str, Any]:
        """`grid` checks them, since they depend on the task."""
        for name in table:
            if hint := _if_misplaced(f"{key}.{name}"):
                raise InputError(f"unknown key {key}.{name}{hint}")
        if "kernel" not in table:
            return table
        kernels = table["kernel"]
        with about(f"{key}.kernel"):
            if isinstance(kernels, list):
                return table | {"kernel": [self._function(kernel) for kernel in kernels]}
            return table | {"kernel": self._function(kernels)}

    def _function(self, text: Any) -> Any:
        return self._code.function(text, self._folder)

    def _backends(self, given: list[Any] | dict[str, Any]) -> Any:
        if isinstance(given, list):
            return [self._backend(f"backends[{k}]", entry) for k, entry in enumerate(given)]
        return {label: self._backend(f"backends.{label}", entry) for label, entry in given.items()}

    def _backend(self, key: str, entry: Any) -> Any:
        """A backend, or for a table with options, a sweep."""
        _check_type(entry, (str, dict), key)
        options = dict(entry) if isinstance(entry, dict) else {"backend": entry}
        if "backend" not in options:
            hint = _if_dotted(key, options, ()) if len(options) == 1 else ""
            raise InputError(f'{key} needs the key backend, as in backend = "osqp"{hint}')
        text = options.pop("backend")
        _check_type(text, (str,), f"{key}.backend")
        with about(key):
            try:
                backend = self._code.backend(text, self._folder)
            except InputError as error:
                raise InputError(f"{error}{_if_misplaced(key)}") from None
            return sweep(backend, **options) if options else backend

    def _metrics(self, given: list[Any] | dict[str, Any]) -> Any:
        listed = isinstance(given, list)
        found = {}
        for name, text in enumerate(given) if isinstance(given, list) else given.items():
            key = f"metrics[{name}]" if listed else f"metrics.{name}"
            _check_type(text, (str,), key)
            with about(key):
                found[name] = self._function(text)
        return list(found.values()) if listed else found


def _reading_options(table: dict[str, Any]) -> dict[str, Any]:
    """As on the command line, where a column's number is text, and counts from 1."""
    options = {name: table[name] for name in _READING if name in table}
    if "target" in options:
        options["target"] = str(options["target"])
    return options | {"ignore": [str(column) for column in options.get("ignore", ())]}
