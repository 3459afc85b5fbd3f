"""What pieces of work share, packed once for other processes and opened once in each."""

import io
import pickle
import uuid
from functools import lru_cache
from typing import Any

import cloudpickle

_WHOLE = "."  # the resident itself, as against one of its attributes


class Payload:
    """What all pieces share, pickled once. Cloudpickle takes the lambdas that a user's model may hold."""

    def __init__(self, content: Any, left_out: Any = None) -> None:
        names = {}
        if left_out is not None:
            names = {id(part): name for name, part in vars(left_out).items() if isinstance(part, tuple | list)}
            names[id(left_out)] = _WHOLE

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, part: Any) -> str | None:
                return names.get(id(part))

        buffer = io.BytesIO()
        Pickler(buffer).dump(content)
        self.key = uuid.uuid4()
        self.pickled = buffer.getvalue()

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Payload) and self.key == other.key

    def __sizeof__(self) -> int:
        return len(self.pickled)


@lru_cache(maxsize=1)
def opened(payload: Payload, resident: Payload | None) -> Any:
    """Return a payload's content, with what was left out of it taken from `resident`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            whole = _opened_resident(resident)
            return whole if name == _WHOLE else getattr(whole, name)

    return Unpickler(io.BytesIO(payload.pickled)).load()


@lru_cache(maxsize=1)
def _opened_resident(payload: Payload) -> Any:
    return pickle.loads(payload.pickled)
