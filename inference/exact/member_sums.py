"""Enumeration that sums out a population's members one by one, so that 87 subjects cost 87 times one."""

import math
from concurrent.futures import Executor

import numpy as np
import pymc as pm
from scipy.special import logsumexp, softmax

from bihrl.inference.exact.supports import Support, combinations_of, each_of, support_of
from bihrl.inference.mcmc.populations import Population, populations_of, probes_from
from bihrl.inference.objective.density import CompiledModel, Density, likelihoods_of
from bihrl.inference.objective.likelihood import Likelihood
from bihrl.inference.results.kinds import MEMBERSHIP
from bihrl.model.distributions.kinds import Kinds
from bihrl.model.distributions.observations import only_planner
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Floats
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError

type Table = dict[str, np.ndarray]  # each variable's values, [point, ...]

_SCORES_PER_PIECE = 500_000
_CHECKS = 5  # points at which the members' independence is put to the test


def sum_by_member(
    model: pm.Model, kinds: Kinds | None, max_points: int, executor: Executor | None, progressbar: bool
) -> tuple[Table, Floats] | None:
    """Return the points of the shared variables, and [point, 2]: their log prior and log-likelihood.

    The members' own variables hold their posterior means given each point, and `MEMBERSHIP` the probability of each of
    any `kinds`. It is None where the whole prior is within `max_points`, or where this does not bring it within them.
    """
    only_planner(model, "exact")
    supports = {rv.name: support_of(rv) for rv in model.free_RVs}
    if math.prod(support.n_points for support in supports.values()) <= max_points:
        return None
    graph = CompiledModel(model)
    lowest = graph.own_copy({name: np.full(each.shape, each.levels[0]) for name, each in supports.items()})
    populations = populations_of(model, graph, probes_from(model, lowest))
    if not populations:
        return None
    population = max(populations, key=lambda each: each.size)
    shared = {name: each for name, each in supports.items() if name not in population.names}
    own = {name: supports[name]._replace(shape=supports[name].shape[1:]) for name in population.names}
    n_shared, n_rows = (math.prod(each.n_points for each in some.values()) for some in (shared, own))
    if n_shared * n_rows > max_points:
        return None
    require_within(n_shared * n_rows * population.size, MAX_TABLE_ENTRIES, "table entries")

    density = Density(graph, likelihoods_of(model))
    scorer = density.likelihoods[0].scorer
    alike = _all_alike(shared | own, population)
    size = max(_SCORES_PER_PIECE // len(scorer.design.stratum), 1)
    pieces = [{name: each[at : at + size] for name, each in alike.items()} for at in range(0, n_shared * n_rows, size)]
    label = "Enumerating" if progressbar else None
    scored = run_pieces(_score_members, (graph, scorer, population), pieces, executor=executor, progress=label)
    # Each is [shared point, row, member], and the last member is nobody.
    log_priors, log_likelihoods = np.concatenate(scored, axis=1).reshape(2, n_shared, n_rows, -1)
    log_joint = np.where(log_priors > -np.inf, log_priors + log_likelihoods, -np.inf)
    if np.isnan(log_joint).any():
        raise ConvergenceError(f"at some points of the prior, {NOT_CONVERGED}")
    if not _adds_up(log_joint, alike, population, density):
        return None

    prior, joint = (logsumexp(each[..., :-1], axis=1).sum(axis=1) + each[:, 0, -1] for each in (log_priors, log_joint))
    is_possible = joint > -np.inf
    probability = softmax(np.where(is_possible[:, None, None], log_joint[..., :-1], 0), axis=1)
    points = {name: each[::n_rows] for name, each in alike.items()}
    points |= {name: np.tensordot(probability, alike[name][:n_rows, 0], (1, 0)) for name in own}
    likelihood = np.subtract(joint, prior, where=is_possible, out=np.full(n_shared, -np.inf))
    points = {name: points[name] for name in supports}
    if kinds and kinds.assignment in own:
        is_kind = alike[kinds.assignment][:n_rows, 0, None] == own[kinds.assignment].levels
        points[MEMBERSHIP] = np.tensordot(probability, is_kind, (1, 0))
    return points, np.column_stack([prior, likelihood])


def _all_alike(supports: dict[str, Support], population: Population) -> Table:
    """List the points at which all members have the same row, with the rows changing fastest."""
    table = combinations_of(supports)
    for name in population.names:
        table[name] = np.broadcast_to(table[name][:, None], (len(table[name]), population.size, *supports[name].shape))
    return table


def _score_members(shared: tuple[CompiledModel, Scorer, Population], points: Table) -> Floats:
    """Return the log priors and the log-likelihoods, [2, point, member]; the last member stands for all the rest."""
    graph, scorer, population = shared
    log_priors = [np.append(*population.log_priors(point)) for point in each_of(points, graph)]
    density = Density(graph, [Likelihood(scorer)])
    return np.array([log_priors, [population.log_likelihoods(density, point) for point in each_of(points, graph)]])


def _adds_up(log_joint: Floats, alike: Table, population: Population, density: Density) -> bool:
    """Say whether the table also gives the density at some points where the members have different rows."""
    rng = np.random.default_rng(0)
    n_shared, n_rows, _ = log_joint.shape
    members = np.arange(population.size)
    for shared in rng.integers(n_shared, size=_CHECKS):
        rows = rng.integers(n_rows, size=population.size)
        point = {name: each[shared * n_rows] for name, each in alike.items()}
        point |= {name: alike[name][rows, members] for name in population.names}
        expected = log_joint[shared, rows, members].sum() + log_joint[shared, 0, -1]
        if not np.isclose(density.unreported(density.graph.own_copy(point)), expected):
            return False
    return True
