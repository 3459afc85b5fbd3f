"""What each ingredient adds to the predictions of the fullest model on the winning side."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from bihrl.analysis.comparison.extras import INGREDIENTS
from bihrl.analysis.comparison.ranking import Ranking
from bihrl.analysis.comparison.rivals import FORESIGHT
from bihrl.analysis.comparison.validation import Validation
from bihrl.inference.objective.optimiser import Mode
from bihrl.inference.results.totals import Total
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Floats

LOOK_AHEAD = "look-ahead"


def gains_of(
    validation: Validation, ranking: Ranking, chosen: str, rng: np.random.Generator, executor: Executor | None
) -> tuple[str, dict[str, Total]]:
    """Name that model, and return what it loses on the same folds when it is fitted again without each ingredient.

    Only a model that is fitted by its mode will do, as it takes a fit for each ingredient and fold.
    """
    side = [name for name, role in ranking.roles.items() if role.options == ranking.roles[chosen].options]
    by_model = {
        name: _ingredients_among(validation.refitters[name].sampler.reals)
        for name in ranking.in_order(side)
        if ranking.scored[name].modes and not ranking.scored[name].doubt
    }
    fullest = max(by_model, key=lambda name: (len({*by_model[name]} - {"discount"}), name == chosen), default="")
    if not by_model.get(fullest) or any(name == fullest for name, _ in validation.retrained):
        return "", {}
    scored = ranking.scored[fullest]
    pieces = list(zip(by_model[fullest], rng.spawn(len(by_model[fullest])), strict=True))
    found = run_pieces(_without, (validation, fullest, scored.modes), pieces, executor=executor, kept_as="ingredients")
    gains = {key: Total.of(scored.elpd - elpd, ranking.cluster) for (key, _), elpd in zip(pieces, found, strict=True)}
    looking = [name for name in ranking.in_order(side) if FORESIGHT in ranking.roles[name].variables]
    if looking and (others := [name for name in ranking.in_order(side) if name not in looking]):
        gains[LOOK_AHEAD] = ranking.lead(looking[0], others[0])
    return fullest, gains


def _ingredients_among(variables: Sequence[str]) -> list[str]:
    return [name for name, ingredient in INGREDIENTS.items() if ingredient.absent.keys() & variables]


def _without(shared: tuple[Validation, str, Sequence[Mode]], piece: tuple[str, np.random.Generator]) -> Floats:
    """Return the elpd [unit] without an ingredient. Each fold's mode moves about as that of all the data does."""
    validation, name, (*by_fold, whole) = shared
    ingredient, rng = piece
    absent = INGREDIENTS[ingredient].absent
    search = validation.search(name)
    moved = search.from_near(search.holding(whole, absent))
    elpd = np.zeros(len(validation.split.fold))
    for fold, mode in zip(validation.split.folds, by_fold, strict=True):
        search = validation.search(name, fold)
        start = search.holding(mode._replace(position=mode.position + moved.position - whole.position), absent)
        elpd += validation.at_mode(search, search.from_near(start._replace(scale=moved.scale)), fold, rng).elpd
    return elpd
