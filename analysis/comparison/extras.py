"""What a model lacks of the strongest flat rival, as PyMC variables. `model/agents/rival.py` defines that rival."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bihrl.inference.objective.density import UNCOMPILED
from bihrl.model.agents import rival
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.cues import history
from bihrl.model.agents.cues.catalogue import Cue
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.distributions.ops import parameters_of
from bihrl.model.distributions.variants import Extension, split_groups
from bihrl.model.io.labels import coordinate
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Tasks


class Ingredient(NamedTuple):
    """One kind of extra."""

    words: str
    absent: dict[str, float]  # where it has no effect, by value variable
    shown: tuple[str, ...]  # the variables that describe it


INGREDIENTS = {
    "beta": Ingredient("a β other than the stated one", {"log_beta_factor": 0}, ("beta",)),
    "rewards": Ingredient("rewards other than the stated ones", {"theta_shift": 0}, ("theta_shift",)),
    "discount": Ingredient("a discount other than the stated one", {"log_horizon_factor": 0}, ("discount",)),
    "habits": Ingredient(
        "habits and lapses",
        {"perseveration": 0, "backtracking": 0, "lapse_logodds__": -10},
        ("perseveration", "backtracking", "lapse"),
    ),
    "cues": Ingredient("cues of where a step leads", {"step_cues": 0}, ("step_cues",)),
    "pairs": Ingredient("habits of following one action with another", {"pair_habits": 0}, ("pair_habits",)),
    "repetition": Ingredient("repeating earlier choices", {"repetition": 0}, ("repetition",)),
    "learning": Ingredient("model-free learning", {"learned": 0}, ("learned", "learning_rate")),
    "places": Ingredient("liking for places", {"place_liking": 0}, ("place_liking",)),
    "subjects": Ingredient("differences between subjects", {"beta_difference": 0, "theta_difference": 0}, ()),
}

NO_SUBJECTS = "no rival lets subjects differ, as the trajectories name none"
_MOST_DIFFERENCES = 500  # subjects × (features + 1)
_MOST_FREED_REWARDS = 50
_MOST_DISCOUNTED = 50_000  # states × tasks, as each goal then has its own tables
_NEARLY_UNDISCOUNTED = 0.99


class Extras:
    """The ingredients that a model's data can show, and that it lacks.

    They also apply to the same model of other trajectories. The targets of the candidates of `others` can be liked too.

    Attributes
    ----------
    extensions : dict
        By ingredient, in the order in which `variant` must apply them.
    gaps : list of str
        What cannot be ruled out.
    """

    def __init__(self, model: pm.Model, others: Iterable[pm.Model] = ()) -> None:
        self._model = model
        self._observation = observation = only_planner(model, "rivals")
        self._given = parameters_of(observation.rv)
        self._scale = rival.reward_scale(problem := observation.problem)
        self._reward_units = dict(zip(problem.feature_names, self._scale / rival.feature_sizes(problem), strict=True))
        agent = observation.design.agent.description
        self._rival = rival.strongest_flat(problem, observation.encoded, observation.trajectories, agent)
        self.gaps = list(self._rival.gaps)
        found = {
            "beta": self._beta(),
            "rewards": self._rewards(),
            "discount": self._discount(),
            "habits": self._habits(),
            "cues": self._cues("step_cues", lambda cue: not cue.has_memory and not cue.table),
            "pairs": self._cues("pair_habits", lambda cue: cue.table is not None),
            "repetition": self._cues("repetition", lambda cue: cue.kind in (history.FAMILIAR, history.LAST_CHOICE)),
            "learning": self._cues("learned", lambda cue: cue.kind == history.LEARNED),
            "places": self._places([observation, *(only_planner(other, "rivals") for other in others)]),
            "subjects": self._subjects(),
        }
        self.extensions = {name: extension for name, extension in found.items() if extension}
        added = {variable for name in self.extensions.keys() - {"habits"} for variable in INGREDIENTS[name].absent}
        if taken := added & model.named_vars.keys():
            raise InputError(f"the rivals add a variable called {min(taken)!r}, so rename the model's own")

    def _sources(self, name: str) -> set[Any]:
        """Return the free variables that a parameter depends on."""
        return set(ancestors([self._given[name]])) & set(self._model.free_RVs) if name in self._given else set()

    def _beta(self) -> Extension | None:
        tables = self._observation.problem.tables
        has_unit = tables.choices.base_reward.any() or tables.tasks["goal_value"].any()
        is_identified = has_unit or not any(rv.dtype.startswith("float") for rv in self._sources("theta"))
        return partial(_free_beta, self._scale) if is_identified and not self._sources("beta") else None

    def _rewards(self) -> Extension | None:
        if self._sources("theta") or not self._reward_units:
            return None
        if len(self._reward_units) > _MOST_FREED_REWARDS:
            self.gaps.append(f"no rival frees the stated weights of {len(self._reward_units):,} features")
            return None
        return partial(_free_rewards, self._reward_units)

    def _discount(self) -> Extension | None:
        problem = self._observation.problem
        if self._sources("discount"):
            return None
        discounts = {mdp.discount for mdp in problem.mdps}
        is_large = sum(len(mdp.states) for mdp in problem.unfolded) > _MOST_DISCOUNTED
        if problem.learned_kinds or len(discounts) > 1 or is_large:
            self.gaps.append("no rival has another discount")
            return None
        return partial(_free_discount, min(discounts))

    def _habits(self) -> Extension | None:
        habits = {name: sd for name, sd in self._rival.habits.items() if not self._sources(name)}
        lapses = not self._sources("lapse")
        return partial(_add_habits, habits, lapses) if habits or lapses else None

    def _cues(self, variable: str, belongs: Callable[[Cue], bool]) -> Extension | None:
        cues = {name: cue for name in self._rival.cues if belongs(cue := self._rival.agent.cues[name])}
        return partial(_add_cues, variable, cues, [self._rival.cues[name] for name in cues]) if cues else None

    def _places(self, observations: Sequence[Observation]) -> Extension | None:
        places: rival.Places = {}
        for observation in observations:
            found, gaps = rival.places_of(observation.problem, observation.trajectories)
            self.gaps += gaps
            for name, states in found.items():
                if states not in places.values():
                    places[f"{name}, {len(places) + 1}" if name in places else name] = states
        return partial(_add_liking, places, self._scale) if places else None

    def _subjects(self) -> Extension | None:
        subjects = {trajectory.subject for trajectory in self._observation.trajectories}
        if subjects == {None}:
            self.gaps.append(NO_SUBJECTS)
        names = ["beta", "theta"] if self._reward_units else ["beta"]
        dims = self._model.named_vars_to_dims
        differ_already = all(any("subject" in dims.get(rv.name, ()) for rv in self._sources(name)) for name in names)
        if len(subjects) == 1 or differ_already:
            return None
        if len(subjects) * (len(self._reward_units) + 1) <= _MOST_DIFFERENCES:
            return partial(_add_differences, self._reward_units)
        if len(subjects) <= _MOST_DIFFERENCES:
            self.gaps.append(f"no rival lets {len(subjects):,} subjects differ in so many features' weights")
            return partial(_add_differences, {})
        self.gaps.append(f"no rival lets subjects differ, as {len(subjects):,} are too many")
        return None


def shown_as(name: str, value: Any, dims: str | None = None) -> Any:
    """Let a parameter appear in results, unless its name is taken or it has other axes."""
    is_free = name not in pm.modelcontext(None).named_vars
    return pm.Deterministic(name, value, dims=dims) if is_free and value.ndim == bool(dims) else value


def split_by_subject(arguments: dict[str, Any]) -> Ints:
    """Give each subject groups of their own, and the model the dimension ``differing_subject``; see `split_groups`."""
    subjects = [trajectory.subject for trajectory in arguments["observed"]]
    number = {subject: at for at, subject in enumerate(dict.fromkeys(subjects))}
    pm.modelcontext(None).add_coord("differing_subject", coordinate(number))
    return split_groups(arguments, np.array([number[subject] for subject in subjects]))


def _stated(value: Any) -> Floats:
    return np.asarray(pt.as_tensor(value).eval(**UNCOMPILED), float)


def _followed_by(own: Any, more: Any, n_more: int) -> Any:
    """Lengthen a vector parameter, which may differ by group."""
    own = pt.as_tensor(own).astype("float64")
    return pt.concatenate([own, pt.broadcast_to(more, (*own.shape[:-1], n_more))], axis=-1)


def _placing(features: Iterable[Hashable], arguments: dict[str, Any]) -> Floats:
    """Return the matrix that puts these features' weights in their places in θ."""
    now = Tasks(arguments["mdp"]).feature_names
    return np.array([[feature == other for other in now] for feature in features], float)


def _free_beta(scale: float, arguments: dict[str, Any]) -> None:
    stated = _stated(arguments["beta"])
    factor = pt.exp(pm.Normal("log_beta_factor", 0, rival.LOG_BETA_SD))
    arguments["beta"] = shown_as("beta", factor * np.where(stated > 0, stated, 1 / scale))


def _free_rewards(units: dict[Hashable, float], arguments: dict[str, Any]) -> None:
    pm.modelcontext(None).add_coord("shifted_feature", coordinate(units))
    shift = pm.Normal("theta_shift", 0, rival.REWARD_SD * np.array([*units.values()]), dims="shifted_feature")
    arguments["theta"] = arguments["theta"] + shift @ _placing(units, arguments)


def _free_discount(of_world: float, arguments: dict[str, Any]) -> None:
    stated = np.minimum(_stated(arguments.get("discount", of_world)), _NEARLY_UNDISCOUNTED)
    log_factor = pm.Normal("log_horizon_factor", 0, rival.LOG_HORIZON_SD)
    arguments["discount"] = shown_as("discount", pt.exp(np.log(stated) * pt.exp(-log_factor)))


def _add_habits(habits: dict[str, float], lapses: bool, arguments: dict[str, Any]) -> None:
    if "perseveration" in habits:
        arguments["repeats"] = "previous"  # the last choice in a state is among the cues
    arguments |= {name: pm.Normal(name, 0, sd) for name, sd in habits.items()}
    if lapses:
        arguments["lapse"] = pm.Beta("lapse", *rival.SHARES["lapse"])


def _add_cues(variable: str, cues: dict[str, Cue], widths: list[float], arguments: dict[str, Any]) -> None:
    agent = arguments["agent"] or Agent()
    arguments["agent"] = Agent(agent.planner, [agent.cues, cues], agent.memory)
    if len(cues) == 1 and variable in cues:
        weights = pm.Normal(variable, 0, widths[0])[None]
    else:
        pm.modelcontext(None).add_coord(f"{variable}_name", list(cues))
        weights = pm.Normal(variable, 0, widths, dims=f"{variable}_name")
    arguments["cues"] = _followed_by(arguments["cues"], weights, len(cues)) if agent.cues else weights
    arguments |= {name: pm.Beta(name, *rival.SHARES[name]) for cue in cues.values() for name in cue.parameters}


def _add_liking(places: rival.Places, scale: float, arguments: dict[str, Any]) -> None:
    listed = [*Tasks(arguments["mdp"]).feature_names, *places]
    arguments["mdp"] = rival.with_places(arguments["mdp"], places)
    pm.modelcontext(None).add_coord("liked_place", list(places))
    liking = pm.Normal("place_liking", 0, rival.LIKING_SD * scale, dims="liked_place")
    joined = _followed_by(arguments["theta"], liking, len(places))
    arguments["theta"] = joined[..., [listed.index(name) for name in Tasks(arguments["mdp"]).feature_names]]


def _add_differences(units: dict[Hashable, float], arguments: dict[str, Any]) -> None:
    subject = split_by_subject(arguments)
    log_ratio = pm.Normal("beta_difference", 0, rival.SUBJECT_LOG_BETA_SD, dims="differing_subject")
    arguments["beta"] = arguments["beta"] * pt.exp(log_ratio[subject])
    if units:
        pm.modelcontext(None).add_coord("differing_feature", coordinate(units))
        sd = rival.SUBJECT_REWARD_SD * np.array([*units.values()])
        difference = pm.Normal("theta_difference", 0, sd, dims=("differing_subject", "differing_feature"))
        arguments["theta"] = arguments["theta"] + difference[subject] @ _placing(units, arguments)
