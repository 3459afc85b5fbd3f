"""Which tasks would tell most about an agent: expected information gain, by prior contrastive estimation.

The information is E[ log p(τ|φ) − log p(τ) ], where p(τ) is a mean over L draws of φ, and the draw that made the
trajectories τ is among them (Foster et al. 2020). So the estimate cannot pass log L.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy.special import entr, softmax

from bihrl.analysis.diagnostics.fits import require_fit_of
from bihrl.analysis.prediction.demand import Source, read_demand
from bihrl.analysis.prediction.identification import unidentified
from bihrl.analysis.prediction.situations import Situation
from bihrl.analysis.prediction.transfer import Transfer
from bihrl.inference.fitting.refits import Refitter
from bihrl.inference.fitting.sampling import method_of, require_draws
from bihrl.inference.results.draws import pooled, settings_at
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.acting.simulation import as_simulated, same_horizon
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.observations import only_planner
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, as_count, require_within
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import ConvergenceError, cause_of_failure

DRAWS = 1000
HORIZON = 100
_SCORES_AT_A_TIME = 2_000_000
_NEAR_THE_LIMIT = 1  # nat


def choose_tasks(
    model: pm.Model | Mapping[str, pm.Model],
    candidates: Source,
    choose: int,
    *,
    idata: xr.DataTree | Mapping[str, xr.DataTree] | None = None,
    horizon: int = HORIZON,
    draws: int = DRAWS,
    seed: int | None = None,
) -> xr.Dataset:
    """Pick the tasks whose trajectories would tell most about one agent's parameters, or about which model is right.

    Each task in turn is the one that adds most expected information, by prior contrastive estimation (Foster et al.
    2020). An agent who remembers meets each task afresh.

    Parameters
    ----------
    model : pymc.Model, or a mapping from names to several
        Several are hypotheses, equally likely, to be told apart. Without data, let a model observe the candidates, as
        trajectories of no step.
    candidates : path, pandas.DataFrame or sequence of Trajectory
        As the demand of `predict`. Counts are ignored.
    choose : int
        How many different rows to pick.
    idata : xarray.DataTree, or a mapping with the same names, optional
        A fit, whose posterior takes the prior's place. Where parameters differ by group, each draw takes one group's.
    horizon : int
        The most steps of a trajectory that are seen.
    draws : int
        L, for each model. Half of them make trajectories for the choice, and the others for judging it.
    seed : int, optional

    Returns
    -------
    xarray.Dataset
        ``information`` (pick,), in nats, of the tasks so far, with its standard ``error``; each pick has a ``row`` of
        the candidates, from 0, and its ``start``, ``goal`` and ``task``. ``alone`` (candidate,) is each one's own
        information. ``unidentified`` names the parameters, or sets of them, that no candidate says anything of. The
        attribute ``is_near_limit`` is 1 if the estimate is within a nat of log L, or of the logarithm of a shorter
        fit's draws, and so is likely to be too low.
    """
    models: Mapping[str, Any] = model if isinstance(model, Mapping) else {"": model}
    fits: Mapping[str, Any] = (
        idata if isinstance(idata, Mapping) and not isinstance(idata, xr.DataTree) else {"": idata}
    )
    if idata is not None and fits.keys() != models.keys():
        raise InputError("idata must have a fit for each model, under the same names")
    situations = {name: Situation.of(only_planner(each, "choose_tasks").problem) for name, each in models.items()}
    rows = read_demand(candidates, next(iter(situations.values()))).rows
    beliefs = [(models[name], situations[name], fits.get(name)) for name in models]
    return choose_among(rows, beliefs, choose, horizon=horizon, draws=draws, seed=seed)


def choose_among(
    candidates: Sequence[Trajectory],
    beliefs: Sequence[tuple[pm.Model, Situation, xr.DataTree | None]],
    choose: int,
    *,
    horizon: int = HORIZON,
    draws: int = DRAWS,
    seed: int | None = None,
) -> xr.Dataset:
    """Do what `choose_tasks` does, once the candidates have been read."""
    rng = np.random.default_rng(seed)
    half = as_count(draws, "draws", least=4) // 2
    horizon = as_count(horizon, "horizon", least=1)
    n_scores = len(candidates) * (len(beliefs) * draws) ** 2 // 2
    require_within(n_scores, 2 * MAX_TABLE_ENTRIES, "scores", "use fewer draws or candidates")
    agents = [_AgentDraws(*belief, draws, rng) for belief in beliefs]
    possible = np.flatnonzero(np.all([agent.can_try(candidates) for agent in agents], axis=0))
    if as_count(choose, "choose", least=1) > len(possible):
        raise InputError(f"cannot choose {choose} of the {len(possible)} candidates that have a way to their goal")

    def contrast(rows: Ints, makers: Ints) -> _Contrast:
        made = [
            trip for agent in agents for trip in agent.simulate([candidates[row] for row in rows], makers, horizon, rng)
        ]
        scores = np.concatenate([agent.scores(made) for agent in agents])
        return _Contrast(scores.reshape(len(scores), -1, len(rows)), len(agents))

    choosing = contrast(possible, np.arange(half))
    alone = np.zeros(len(candidates))
    alone[possible] = choosing.gains([])
    picks: list[int] = []
    for _ in range(choose):
        gains = choosing.gains(picks) if picks else alone[possible]
        gains[picks] = -np.inf
        picks.append(int(gains.argmax()))
    # The trajectories that chose the tasks would flatter them.
    rows = possible[picks]
    judging = contrast(rows, np.arange(half, draws))
    terms = np.array([judging.terms(judging.total(range(n + 1))) for n in range(choose)])

    names: list[str] = []
    if len(agents) == 1:
        names = agents[0].unidentified([candidates[row] for row in possible.tolist()], horizon, rng)
    labels = {"start": [candidates[row].states[0] for row in rows]}
    labels |= {field: [getattr(candidates[row], field) for row in rows] for field in ("goal", "task")}
    texts = {name: ["" if cell is None else str(cell) for cell in cells] for name, cells in labels.items()}
    return xr.Dataset(
        {
            "information": ("pick", terms.mean(axis=1)),
            "error": ("pick", terms.std(axis=1, ddof=1) / np.sqrt(terms.shape[1])),
            "alone": ("candidate", alone),
        },
        {"row": ("pick", rows), "unidentified": np.array(names, object)}
        | {name: ("pick", cells) for name, cells in texts.items() if any(cells)},
        {"is_near_limit": int(len(agents) == 1 and terms[-1].mean() > np.log(agents[0].n_distinct) - _NEAR_THE_LIMIT)},
    )


class _Contrast:
    """The `scores` [draw, maker, task] of each maker's trajectories under every draw. Both go model by model."""

    def __init__(self, scores: NDArray[Any], n_models: int) -> None:
        self._scores = scores
        self._n_models = n_models

    def total(self, tasks: Sequence[int]) -> Floats:
        """Return the scores [draw, maker] of some tasks together."""
        return self._scores[..., list(tasks)].sum(axis=-1)

    def terms(self, total: Floats) -> Floats:
        """Return log p(τ|φ) − log p(τ) for each maker. φ is a draw or, where there are several, a model.

        It is averaged over which φ made τ, given τ. That keeps its expectation, and takes away most of its noise.
        """
        posterior = softmax(total, axis=0)
        if self._n_models > 1:
            posterior = posterior.reshape(self._n_models, -1, total.shape[1]).sum(axis=1)
        return np.log(len(posterior)) - entr(posterior).sum(axis=0, dtype=float)

    def gains(self, tasks: Sequence[int]) -> Floats:
        """Return the information of these tasks together with each one more."""
        total = self.total(tasks)
        return np.array([self.terms(total + self._scores[..., task]).mean() for task in range(self._scores.shape[-1])])


class _AgentDraws:
    """A model's agent under many draws of its parameters."""

    def __init__(
        self, model: pm.Model, situation: Situation, idata: xr.DataTree | None, draws: int, rng: np.random.Generator
    ) -> None:
        self._observation = observation = only_planner(model, "choosing tasks")
        self._situation = situation
        agent = observation.design.agent
        if agent.has_long_memory and "subject" not in agent.description.memory:
            raise InputError("to choose tasks, each subject must have a memory of their own; add 'subject' to memory")
        if idata is None:
            refitter = Refitter(model, "choosing tasks")
            points = islice(refitter.prior_points(rng), draws)
            drawn = np.array([refitter.sampler.graph(point)[1].settings for point in points])
            self.n_distinct = draws
        else:
            require_draws(method_of(idata), "choosing tasks")
            require_fit_of(idata, model)
            drawn = rng.permutation(settings_at(model, pooled(idata, model, most=draws)))
            sizes = idata["posterior"].sizes
            self.n_distinct = min(draws, sizes["chain"] * sizes["draw"] * drawn.shape[1])  # a short fit's are repeated
        group = rng.choice(observation.design.group[observation.design.stratum], len(drawn))
        self._drawn = drawn[np.arange(len(drawn)), np.minimum(group, drawn.shape[1] - 1)]  # [draw, parameter]

    def can_try(self, tasks: Sequence[Trajectory]) -> Bools:
        """Mark the tasks in which a step can be taken."""
        return np.isin(np.arange(len(tasks)), self._on(self._by_newcomers(tasks)).moving)

    def simulate(
        self, tasks: Sequence[Trajectory], makers: Ints, horizon: int, rng: np.random.Generator
    ) -> Sequence[Trajectory]:
        """Draw a trajectory in each task under each of some draws, [maker × task]."""
        starts = self._by_newcomers([*tasks] * len(makers))
        transfer = self._on(starts, np.arange(len(makers)).repeat(len(tasks)))
        assert transfer.design
        rows = draw_rows(
            transfer.design, same_horizon(horizon, len(starts)), transfer.settings(self._drawn[makers]), rng
        )
        return as_simulated(transfer.design.problem, starts, rows)

    def scores(self, trajectories: Sequence[Trajectory]) -> NDArray[np.float32]:
        """Return the log-likelihood [draw, trajectory]. Trajectories that are alike are scored once."""
        number: dict[Any, int] = {}
        kind = np.array([number.setdefault((t.states, t.actions, t.task, t.goal), len(number)) for t in trajectories])
        transfer = self._on(self._by_newcomers([trajectories[at] for at in np.unique(kind, return_index=True)[1]]))
        assert transfer.design
        scorer = Scorer(transfer.design, transfer.rows)
        settings = transfer.settings(self._drawn)[:, None]
        pieces = np.array_split(settings, min(1 + len(settings) * len(number) // _SCORES_AT_A_TIME, len(settings)))
        scores = np.concatenate(run_pieces(Scorer.by_trajectory, scorer, pieces), dtype=np.float32)
        if not np.isfinite(scores).all():
            raise ConvergenceError(f"in a candidate task, {cause_of_failure(np.isneginf(scores).any())}")
        return scores[:, kind]

    def unidentified(self, tasks: Sequence[Trajectory], horizon: int, rng: np.random.Generator) -> list[str]:
        """Name what none of these tasks says anything of."""
        made = self.simulate(tasks, np.arange(min(len(self._drawn), 1 + 2000 // len(tasks))), horizon, rng)
        transfer = self._on(made)
        assert transfer.design
        scorer = Scorer(transfer.design, transfer.rows)
        agent = self._observation.design.agent
        return unidentified(agent, self._drawn, lambda rows: scorer.by_trajectory(transfer.settings(rows)[:, None]))

    def _on(self, trips: Sequence[Trajectory], group: Ints | None = None) -> Transfer:
        group = np.zeros(len(trips), np.int64) if group is None else group
        return Transfer(self._observation, self._situation, trips, group, self._drawn)

    def _by_newcomers(self, trips: Sequence[Trajectory]) -> list[Trajectory]:
        extra = self._observation.trajectories[0].extra  # for the columns that memories go by
        return [
            Trajectory(trip.states, trip.actions, task=trip.task, goal=trip.goal, subject=number, extra=extra)
            for number, trip in enumerate(trips)
        ]
