"""The study file: its keys, and clear errors for what does not fit them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from bihrl.model.labels import unknown
from bihrl.model.parameters import MAX_SWEEPS, TOLERANCE, Backup

type Count = Annotated[int, Field(ge=1)]


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"must be a table with keys from {', '.join(cls.model_fields)}")
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return given


class WorldSection(_Section):
    """The world and its candidate options."""

    builtin: Literal["taxi"]
    discount: Annotated[float, Field(gt=0, le=1)] = 0.99


class PriorsSection(_Section):
    """A distribution or a fixed value for each parameter. They are checked against the world's labels later."""

    theta: Any
    omega: Any
    beta: Any


class PlannerSection(_Section):
    """The arguments of the same names in `plan`."""

    backup: Backup = "boltzmann"
    tolerance: Annotated[float, Field(gt=0)] = TOLERANCE
    max_sweeps: Count = MAX_SWEEPS


class SamplerSection(_Section):
    """The arguments of the same names in `sample`, whose defaults stand where one is left out."""

    draws: Count | None = None
    tune: Annotated[int, Field(ge=0)] | None = None
    chains: Count | None = None
    cores: Count | None = None
    seed: Annotated[int, Field(ge=0)] | None = None


class Study(_Section):
    """A whole study file."""

    trajectories: Annotated[str, Field(min_length=1)]
    world: WorldSection
    priors: PriorsSection
    planner: PlannerSection = PlannerSection()
    sampler: SamplerSection = SamplerSection()


def read_study(path: Path) -> tuple[Study, str]:
    """Return the study in a file, and its text."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return Study.model_validate(tomllib.loads(text)), text
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "missing":
            cause = "this key is missing"
        elif first["type"] == "value_error":
            cause = str(first["ctx"]["error"])
        else:
            cause = f"{first['msg'].replace('Input should', 'must')}, not {first['input']!r}"
        key = ".".join(map(str, first["loc"]))
        raise ValueError(f"{path}: {key}: {cause}" if key else f"{path}: {cause}") from None
