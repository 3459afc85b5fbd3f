"""A fit in a few lines of text."""

from typing import Any

import pandas as pd
import xarray as xr

from bihrl.analysis.checks.held_out import HELD_OUT
from bihrl.analysis.comparison.verdict import beside
from bihrl.analysis.diagnostics.convergence import diagnose, quantity_name
from bihrl.analysis.results.marginals import is_binary, likeliest_sets, set_variables
from bihrl.inference.fitting.methods import LAPLACE, MODE, TITLES
from bihrl.inference.fitting.sampling import method_of
from bihrl.inference.results.draws import group
from bihrl.inference.results.kinds import KINDS, MEMBERSHIP
from bihrl.model.support.wording import count

_TOP = 5  # indicators, and beyond those any that is more likely on than off
_MOST_SHOWN = 20
_CLEAR_MEMBERSHIP = 0.9


def describe_data(idata: xr.DataTree) -> str:
    """Say how much data there is, and what was left out in reading it."""
    observed = group(idata, "observed_data")
    n_trajectories = observed["length"].size
    last_actions = observed["action"].to_numpy()[observed["length"].to_numpy().cumsum() - 1]
    n_steps = int((observed["length"] - 1).sum() + (last_actions != "").sum())
    left_out = observed.attrs
    notes = []
    if unrecorded := n_steps - int((observed["action"] != "").sum()):
        notes.append(f"{unrecorded:,} with no recorded action")
    if left_out.get("rows_filtered"):
        notes.append(f"the filter removed {count(left_out['rows_filtered'], 'row')}")
    if left_out.get("trajectories_held_out"):
        notes.append(f"{count(left_out['trajectories_held_out'], 'more trajectory', 'more trajectories')} held out")
    if left_out.get("steps_truncated"):
        truncated = count(left_out["trajectories_truncated"], "trajectory", "trajectories")
        notes.append(f"truncating {truncated} at the goal removed {count(left_out['steps_truncated'], 'step')}")
    amount = f"{count(n_trajectories, 'trajectory', 'trajectories')} of {count(n_steps, 'step')} in all"
    return f"{amount} ({'; '.join(notes)})" if notes else amount


def describe_fit(idata: xr.DataTree) -> str:
    """Say how much data there was, and how much sampling."""
    sizes = idata["posterior"].sizes
    observed = group(idata, "observed_data")
    sampling = f"{count(sizes['chain'], 'chain')} of {count(sizes['draw'], 'draw')}"
    if method_of(idata) == MODE:
        sampling = "the mode alone"
    elif "method" in idata["posterior"].attrs:
        sampling += f" by {TITLES[method_of(idata)]}"
    if "seed" in idata.attrs:
        sampling += f", seed {idata.attrs['seed']}"
    return f"{describe_data(idata)}; {sampling}." if "length" in observed and "action" in observed else f"{sampling}."


def describe_held_out(scores: xr.Dataset) -> str:
    """Say how well the held-out trajectories were predicted."""
    amount = f"{count(scores.sizes['trajectory'], 'trajectory', 'trajectories')} of {count(scores.steps, 'step')}"
    text = f"Held out: {scores.nats_per_step:.4f} ± {scores.se:.4f} nats a step, over {amount}. Less is better"
    if "chance" not in scores.attrs:
        return f"{text}."
    warning = " This fit predicts worse than chance." * bool(scores.nats_per_step > scores.chance)
    return f"{text}: {beside(scores.attrs['counts'], scores.chance)}.{warning}"


def describe_kinds(kinds: xr.Dataset) -> str:
    """Give each kind's share, and say who belongs to it."""
    membership = kinds[MEMBERSHIP].to_pandas()
    shares = kinds[["share", "share_q5", "share_q95"]].to_dataframe()
    lines = []
    for kind, (share, low, high) in shares.iterrows():
        members = _some_of(membership.index[membership[kind] >= _CLEAR_MEMBERSHIP])
        lines.append(f"Kind {kind} is {share:.0%} of the population (90% interval {low:.0%} to {high:.0%}): {members}.")
    if len(unclear := membership.index[membership.max(axis=1) < _CLEAR_MEMBERSHIP]):
        lines.append(f"In no kind with a probability of {_CLEAR_MEMBERSHIP}: {_some_of(unclear)}.")
    return "\n".join(lines)


def _some_of(subjects: pd.Index) -> str:
    if subjects.empty:
        return "nobody for sure"
    more = f" and {len(subjects) - _TOP:,} more" if len(subjects) > _TOP else ""
    return ", ".join(map(str, subjects[:_TOP])) + more


def held_out_data(scores: xr.Dataset) -> dict[str, Any]:
    """Give the totals of the held-out scores, for JSON."""
    return {
        "steps": int(scores.steps),
        "nats_per_step": float(scores.nats_per_step),
        "se": float(scores.se),
        "trajectories": scores.sizes["trajectory"],
    } | {name: float(scores.attrs[name]) for name in ("counts", "chance") if name in scores.attrs}


def summary_data(idata: xr.DataTree) -> dict[str, Any]:
    """Give the verdict, a record for each quantity, and any held-out score, for JSON."""
    diagnosis = diagnose(idata)
    data = {
        "converged": diagnosis.converged,
        "verdict": str(diagnosis),
        "method": method_of(idata),
        "seed": int(idata.attrs["seed"]),
        "posterior": diagnosis.table.reset_index().to_dict("records"),
    }
    if HELD_OUT in idata.children:
        data[HELD_OUT] = held_out_data(group(idata, HELD_OUT))
    return data


def summarise(idata: xr.DataTree) -> str:
    """Give each variable's leading entries, each set's likeliest value, and the verdict."""
    diagnosis = diagnose(idata)
    sets = set_variables(idata)
    lines = [describe_fit(idata)]
    for name, table in diagnosis.table.groupby("variable", sort=False):
        if KINDS in idata["posterior"][name].attrs:
            lines += ["", describe_kinds(group(idata, KINDS))]
            continue
        sizes = table["mean"].abs().sort_values(ascending=False, kind="stable")
        n_shown = min(
            max((sizes >= 0.5).sum(), _TOP) if is_binary(group(idata, "posterior")[name]) else _MOST_SHOWN, _MOST_SHOWN
        )
        leading = table.loc[sizes.index[:n_shown]]
        rest = (
            f" (the top {n_shown} of {len(table):,}; the rest are at most {sizes.iloc[n_shown]:.2g})"
            if len(table) > n_shown
            else ""
        )
        if name in sets:
            members, probability = likeliest_sets(idata, str(name), top=1).iloc[0]
            lines += ["", f"{name}: likeliest set {{{', '.join(map(str, members))}}}, probability {probability:.2f}"]
            lines += _columns(leading, f"inclusion{rest}", {"mean": "posterior", "prior_mean": "prior"}, ".2f")
        else:
            headings = {"mean": "mean", "sd": "sd", "q5": "5%", "q95": "95%"}
            estimates = group(idata, LAPLACE)
            if method_of(idata) == MODE:
                headings = {"mean": "mode"}
            elif name in estimates:
                headings = {"mode": "mode", "se": "se"} | headings
                leading = leading.join(pd.DataFrame(estimates[name].data.reshape(2, -1).T, table.index, ["mode", "se"]))
            lines += ["", *_columns(leading, f"{name}{rest}", headings, ".4g" if estimates else ".3g")]
    if diagnosis.without_values:
        tried = count(diagnosis.without_values, "point")
        lines += ["", f"{tried} that the fit tried had rewards with no values, and so a likelihood of 0."]
    if HELD_OUT in idata.children:
        lines += ["", describe_held_out(group(idata, HELD_OUT))]
    return "\n".join([*lines, "", str(diagnosis)])


def _columns(table: pd.DataFrame, title: str, headings: dict[str, str], style: str) -> list[str]:
    rows = [[title, *headings.values()]]
    rows += [
        [quantity_name(*key), *(format(row[column], style) for column in headings)] for key, row in table.iterrows()
    ]
    width = max(len(row[0]) for row in rows)
    return ["  " + row[0].ljust(width) + "".join(cell.rjust(12) for cell in row[1:]) for row in rows]
