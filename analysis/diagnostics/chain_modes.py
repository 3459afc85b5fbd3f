"""Chains that settled in different places, as against chains that mix slowly."""

import numpy as np
import pandas as pd

from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.wording import count

_LEAST_DRAWS = 100  # a shorter chain has not shown its range
_LEAST_SHARE = 0.25  # of one chain's draws, where another does not go
_MAX_NAMED = 4


def modes_of(values: Floats, names: list[str], chains: list[int], log_posterior: Floats) -> pd.DataFrame:
    """Group the chains of `values` [chain, draw, quantity], given their labels and highest log posteriors.

    The table is that of `Diagnosis.modes`.
    """
    groups: list[list[int]] = []
    is_telling = np.zeros(len(names), bool)
    for chain in range(len(values) if _have_settled(values) else 0):
        differences = [_apart(values[chain], values[group[0]]) for group in groups]
        if alike := [group for group, differs in zip(groups, differences, strict=True) if not differs.any()]:
            alike[0].append(chain)
            continue
        groups.append([chain])
        for differs in differences:
            is_telling |= differs
    rows = [
        (
            tuple(chains[at] for at in group),
            log_posterior[group].max(),
            *values[group][..., is_telling].mean(axis=(0, 1)),
        )
        for group in (groups if len(groups) > 1 else [])
    ]
    columns = ["chains", "log_posterior", *(names[at] for at in np.flatnonzero(is_telling))]
    order = np.argsort([-row[1] for row in rows], stable=True)
    return pd.DataFrame([rows[at] for at in order], columns=columns)


def describe_modes(modes: pd.DataFrame) -> list[str]:
    """Give each mode a line."""
    names = modes.columns[2:]
    lines = []
    for chains, log_posterior, *means in modes.itertuples(index=False):
        place = [f"{name} = {mean:.3g}" for name, mean in zip(names, means, strict=True)][:_MAX_NAMED]
        if len(names) > _MAX_NAMED:
            place.append(f"and {count(len(names) - _MAX_NAMED, 'more quantity', 'more quantities')}")
        height = "" if np.isnan(log_posterior) else f", log posterior {log_posterior:,.1f}"
        lines.append(f"chain{'s' * (len(chains) > 1)} {', '.join(map(str, chains))}{height}: {', '.join(place)}")
    return lines


def _have_settled(values: Floats) -> bool:
    """Say whether each chain's two halves cover the same ground. Chains that are still travelling need more draws."""
    is_long_enough = values.shape[1] >= _LEAST_DRAWS
    return is_long_enough and not any(_apart(*np.array_split(chain, 2)).any() for chain in values)


def _apart(one: Floats, other: Floats) -> Bools:
    """Say, for each quantity of [draw, quantity], whether either chain is often far outside the other's range."""
    return (_share_outside(one, other) > _LEAST_SHARE) | (_share_outside(other, one) > _LEAST_SHARE)


def _share_outside(draws: Floats, reference: Floats) -> Floats:
    low, high = np.quantile(reference, [0.05, 0.95], axis=0)
    margin = (high - low) / 2
    return ((draws < low - margin) | (draws > high + margin)).mean(axis=0)
