"""Values as bytes, in a form that is safe to read from a stranger: JSON beside NumPy arrays, and no pickle.

Reading imports nothing and calls no constructor. It fills in the fields of bihrl's own records (named tuples and data
classes).
"""

import dataclasses
import io
import json
import sys
import zipfile
from typing import Any

import numpy as np
import pandas as pd

_TREE = "tree"
_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_SPANS = {kind.__name__: kind for kind in (slice, range)}


class UnreadableError(Exception):
    """These bytes are damaged, or ask for something that an archive does not hold."""


def to_bytes(value: Any) -> bytes:
    """Return the bytes of a value. What is referred to twice is so again when it is read."""
    writer = _Writer()
    tree = json.dumps(writer.node(value)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, *writer.arrays, **{_TREE: np.frombuffer(tree, np.uint8)})  # type: ignore[arg-type]
    return buffer.getvalue()


def from_bytes(content: bytes) -> Any:
    """Return the value of some bytes."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as arrays:
            return _Reader(arrays).value(json.loads(arrays[_TREE].tobytes()))
    except (zipfile.BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise UnreadableError(str(error)) from error


def _is_record(kind: type) -> bool:
    is_record = dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    return is_record and kind.__module__.startswith("bihrl.")


class _Writer:
    """Makes each value a plain one or a node [kind, number, *fields]. A node that was seen before is [number]."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # each is held, so that its id is not used again

    def node(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) in self._seen:
            return [self._seen[id(value)][0]]
        number = len(self._seen)
        self._seen[id(value)] = number, value
        kind, *fields = self._taken_apart(value)
        return [kind, number, *map(self.node, fields)]

    def _taken_apart(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is np.ndarray and value.dtype == object:
            return ["objects", value.shape, *value.flat]
        if kind is np.ndarray or isinstance(value, np.generic):
            self.arrays.append(np.asarray(value))
            return ["array" if kind is np.ndarray else "scalar", len(self.arrays) - 1]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *value]
        if kind in _SPANS.values():
            return [kind.__name__, value.start, value.stop, value.step]
        if kind is dict:
            return ["dict", *value.items()]
        if kind is bytes:
            return ["bytes", value.hex()]
        if kind is np.random.Generator:
            return ["generator", value.bit_generator.seed_seq.state, value.bit_generator.state]
        if isinstance(value, pd.Index):
            return ["index", value.tolist(), list(value.names)]
        if kind is pd.Series:
            return ["series", value.to_numpy(), value.index, value.name]
        if kind is pd.DataFrame:
            return ["frame", value.index, {name: column.to_numpy() for name, column in value.items()}]
        if _is_record(kind):
            fields = list(value) if isinstance(value, tuple) else vars(value)
            return ["object", kind.__module__, kind.__qualname__, fields]
        raise TypeError(f"a {kind.__qualname__} cannot be archived")


class _Reader:
    def __init__(self, arrays: Any) -> None:
        self._arrays = arrays
        self._seen: dict[int, Any] = {}

    def value(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        if len(node) == 1:
            return self._seen[node[0]]
        kind, number, *fields = node
        self._seen[number] = self._put_together(kind, list(map(self.value, fields)))
        return self._seen[number]

    def _put_together(self, kind: str, fields: list[Any]) -> Any:
        match kind, *fields:
            case "objects", shape, *items:
                return np.fromiter(items, object).reshape(shape)
            case "array", place:
                return self._arrays[f"arr_{place}"]
            case "scalar", place:
                return self._arrays[f"arr_{place}"][()]
            case "dict", *items:
                return dict(items)
            case "bytes", digits:
                return bytes.fromhex(digits)
            case "generator", seed, state:
                rng = np.random.default_rng(np.random.SeedSequence(**seed))
                rng.bit_generator.state = state
                return rng
            case "index", labels, [name]:
                return pd.Index(labels, name=name, tupleize_cols=False)
            case "index", labels, names:
                return pd.MultiIndex.from_tuples(labels, names=names)
            case "series", values, index, name:
                return pd.Series(values, index, name=name)
            case "frame", index, columns:
                return pd.DataFrame(columns, index)
            case "object", module, name, content:
                return self._object(vars(sys.modules[module])[name], content)
        return _SPANS[kind](*fields) if kind in _SPANS else _COLLECTIONS[kind](fields)

    def _object(self, kind: Any, content: Any) -> Any:
        if not isinstance(kind, type) or not _is_record(kind):
            raise TypeError(f"an archive holds no {kind!r}")
        if issubclass(kind, tuple):
            return tuple.__new__(kind, content)
        made: Any = object.__new__(kind)
        vars(made).update(content)
        return made
