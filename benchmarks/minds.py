"""Simulated people for `verdicts.py`. They share no code with bihrl, and most are outside its family of agents."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

type Skill = Callable[[int, np.random.Generator], list[int]]  # the actions that it takes from a state, if any

DISCOUNT = 0.95
MOST_STEPS = 40


class Maze(NamedTuple):
    """A deterministic world in which each step costs 1. Its actions go clockwise."""

    after: np.ndarray  # [state, action]
    position: np.ndarray  # [state, axis]
    goal_reward: float
    skills: Sequence[Skill]
    landmark: int  # where a skill leads
    sharpness: float  # multiplies everyone's β, so that their choices vary enough to tell of them


def softmax(logits: np.ndarray) -> np.ndarray:
    """Normalise the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class Planner:
    """One flat person, who plans to the end by Boltzmann backups. The others change a part of this."""

    beta, discount, sweeps = 1.2, DISCOUNT, 200
    skills: Sequence[Skill] = ()

    def __init__(self, maze: Maze, rng: np.random.Generator) -> None:
        self.maze, self.rng = maze, rng
        self.n_states, self.n_actions = maze.after.shape
        self.beta *= maze.sharpness * rng.lognormal(0, 0.15)
        self.cost = np.ones(maze.after.shape)
        self.goal, self.taken = 0, list[int]()
        self._plans: dict[int, np.ndarray] = {}
        self.prepare()

    def prepare(self) -> None:
        """Set up what this kind of person has."""

    def walk(self, start: int, goal: int) -> tuple[list[int], list[int]]:
        """Return the states and the actions of a trip."""
        self.goal, self.taken, states, queue = goal, [], [start], list[int]()
        while (state := states[-1]) != goal and len(self.taken) < MOST_STEPS:
            if not queue:
                logits = self.logits(state)
                choice = self.rng.choice(len(logits), p=softmax(logits))
                queue = [choice] if choice < self.n_actions else self.skills[choice - self.n_actions](state, self.rng)
            self.taken.append(action := queue.pop(0))
            states.append(self.maze.after[state, action])
            self.learn(state, action, states[-1])
        return states, self.taken

    def logits(self, state: int) -> np.ndarray:
        """Return those of the actions, and then of the skills."""
        if self.goal not in self._plans:
            self._plans[self.goal] = self.beta * self._plan()
        return self._plans[self.goal][state].copy()

    def learn(self, state: int, action: int, entered: int) -> None:
        """Take in a step."""

    def guess(self) -> np.ndarray:
        """Return the values that planning starts from."""
        return np.zeros(self.n_states)

    def reward(self, state: int, action: int) -> float:
        """Return what a step pays, on this trip."""
        return self.maze.goal_reward * (self.maze.after[state, action] == self.goal) - self.cost[state, action]

    def distance(self) -> np.ndarray:
        """Return each state's straight line to the goal."""
        return np.linalg.norm(self.maze.position - self.maze.position[self.goal], axis=1)

    def _plan(self) -> np.ndarray:
        shape = self.n_states, self.n_actions + len(self.skills)
        reward, weight, end = np.zeros(shape), np.ones(shape), np.zeros(shape, int)
        for start, choice in np.ndindex(shape):
            actions = [choice] if choice < self.n_actions else self.skills[choice - self.n_actions](start, self.rng)
            state = start
            reward[start, choice] = 0 if actions else -1e3
            for action in actions:
                reward[start, choice] += weight[start, choice] * self.reward(state, action)
                state = self.maze.after[state, action]
                weight[start, choice] *= self.discount * (state != self.goal)
            end[start, choice] = state
        values, step = self.guess(), 0.5 if self.sweeps > 10 else 1  # a long search is damped, so that it settles
        for _ in range(self.sweeps):
            q = reward + weight * values[end]
            values = values + step * ((softmax(self.beta * q) * q).sum(axis=1) - values)
        return q


class Impatient(Planner):
    """Has another β and γ than the study states."""

    beta, discount = 3.0, 0.75


class PlaceLover(Planner):
    """Likes the place that a candidate leads to, by an amount of their own."""

    def prepare(self) -> None:  # noqa: D102
        is_entering = self.maze.after == self.maze.landmark
        is_entering[self.maze.landmark] = False
        self.cost -= is_entering * self.rng.uniform(0.4, 1.4)


class FadingHabit(Planner):
    """Tends to do in each state what they lately did there, whatever the goal (Miller, Shenhav & Ludvig 2019)."""

    beta = 0.8

    def prepare(self) -> None:  # noqa: D102
        self.habit = np.zeros(self.maze.after.shape)

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        return super().logits(state) + 2.5 * self.habit[state]

    def learn(self, state: int, action: int, entered: int) -> None:  # noqa: D102
        self.habit[state] += 0.3 * (np.eye(self.n_actions)[action] - self.habit[state])


class WallFollower(Planner):
    """Plans a little, and likes the first open way clockwise from their left. On a ring, that is straight on."""

    beta = 0.8

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        logits = super().logits(state)
        if self.taken:
            turns = (-1, 0, 1, 2) if self.n_actions == 4 else (0,)
            ways = [(self.taken[-1] + turn) % self.n_actions for turn in turns]
            logits[next(way for way in ways if self.maze.after[state, way] != state)] += 1.5
        return logits


class Dyna(Planner):
    """Learns each goal's values from their steps, and from ten remembered steps after each (Sutton 1990)."""

    beta = 2.0

    def prepare(self) -> None:  # noqa: D102
        self.q = defaultdict[int, np.ndarray](lambda: -self.distance()[self.maze.after])
        self.seen = list[tuple[int, int]]()

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        return self.beta * self.q[self.goal][state]

    def learn(self, state: int, action: int, entered: int) -> None:  # noqa: D102
        q = self.q[self.goal]
        self.seen.append((state, action))
        for at in [-1, *self.rng.integers(len(self.seen), size=10)]:
            there = self.maze.after[step := self.seen[at]]
            q[step] += 0.5 * (self.reward(*step) + self.discount * q[there].max() * (there != self.goal) - q[step])


class SuccessorLearner(Planner):
    """Learns where their own steps tend to lead, under any goal, and heads where the goal is likely (Dayan 1993)."""

    beta = 3.0

    def prepare(self) -> None:  # noqa: D102
        wandering = np.eye(self.n_states)[self.maze.after].mean(axis=1)
        self.successor = np.linalg.inv(np.eye(self.n_states) - 0.85 * wandering)

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        return self.beta * np.log(self.successor[self.maze.after[state], self.goal])

    def learn(self, state: int, action: int, entered: int) -> None:  # noqa: D102
        target = np.eye(self.n_states)[state] + 0.85 * self.successor[entered]
        self.successor[state] += 0.15 * (target - self.successor[state])


class SharingLearner(Planner):
    """Plans, and also leans on one table for all goals, in which the steps before any arrival gain."""

    def prepare(self) -> None:  # noqa: D102
        self.q, self.trace = np.zeros((2, *self.maze.after.shape))

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        return super().logits(state) + 2 * self.q[state]

    def learn(self, state: int, action: int, entered: int) -> None:  # noqa: D102
        self.trace *= 0.8 * (len(self.taken) > 1)
        self.trace[state, action] = 1
        target = 1 if entered == self.goal else 0.9 * self.q[entered].max()
        self.q += 0.3 * (target - self.q[state, action]) * self.trace


class TreeSearcher(Planner):
    """At each step expands a few states, those nearest the goal first, and values each action by its best leaf."""

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        distance = self.distance()
        leaves = [(there, way, 1) for way, there in enumerate(self.maze.after[state])]
        seen = {state, *self.maze.after[state]}
        for _ in range(self.rng.poisson(5)):
            here, way, steps = min(leaves, key=lambda leaf: distance[leaf[0]] + leaf[2])
            if here == self.goal:
                break
            new = [there for there in self.maze.after[here] if there not in seen]
            seen.update(new)
            leaves.remove((here, way, steps))
            leaves += [(there, way, steps + 1) for there in new] or [(here, way, steps + 2)]
        costs = np.full(self.n_actions, np.inf)
        for there, way, steps in leaves:
            costs[way] = min(costs[way], steps + distance[there])
        return -self.beta * costs


class Drifter(Planner):
    """Attends for some steps, and then barely at all for some."""

    beta = 2.0

    def prepare(self) -> None:  # noqa: D102
        self.attends = True

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        self.attends ^= self.rng.random() < (0.1 if self.attends else 0.25)
        return super().logits(state) * (1 if self.attends else 0.1)


class PrivateCosts(Planner):
    """Finds each step more or less dear, in a way of their own that no feature names."""

    def prepare(self) -> None:  # noqa: D102
        self.cost *= self.rng.lognormal(0, 0.6, self.cost.shape)


class EpisodicController(Planner):
    """Leans to the action that once led to this goal soonest from here (Lengyel & Dayan 2007)."""

    beta = 0.8

    def prepare(self) -> None:  # noqa: D102
        self.best = dict[tuple[int, int], tuple[int, int]]()  # by goal and state, the steps left and the action

    def walk(self, start: int, goal: int) -> tuple[list[int], list[int]]:  # noqa: D102
        states, actions = super().walk(start, goal)
        for t, action in enumerate(actions if states[-1] == goal else []):
            episode = len(actions) - t, action
            self.best[goal, states[t]] = min(self.best.get((goal, states[t]), episode), episode)
        return states, actions

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        logits = super().logits(state)
        if episode := self.best.get((self.goal, state)):
            logits[episode[1]] += 1.5
        return logits


class Momentum(Planner):
    """Leans to the actions of the last few steps, the more the more recent."""

    beta = 0.9

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        recency = 0.6 ** np.arange(len(self.taken))[::-1]
        return super().logits(state) + np.bincount(np.array(self.taken, int), recency, self.n_actions)


class Tiring(Planner):
    """Differs widely from other people in care, and grows careless with every step."""

    def prepare(self) -> None:  # noqa: D102
        self.beta *= self.rng.lognormal(0.3, 0.6)
        self.care = 1.0

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        self.care *= 0.997
        return self.care * super().logits(state)


class PlaceAvoider(Planner):
    """Shuns the two places beside the landmark, as everybody does."""

    def prepare(self) -> None:  # noqa: D102
        beside = np.setdiff1d(self.maze.after[self.maze.landmark], self.maze.landmark)
        self.cost += 1.5 * np.isin(self.maze.after, beside)


class Sampler(Planner):
    """Draws new beliefs about the steps' costs for each trip, and plans under them (Thompson 1933)."""

    beta, sweeps = 1.6, 60

    def walk(self, start: int, goal: int) -> tuple[list[int], list[int]]:  # noqa: D102
        self.cost = self.rng.lognormal(0, 0.7, self.cost.shape)
        self._plans.clear()
        return super().walk(start, goal)


class Skilled(Planner):
    """Plans with the maze's skills."""

    def prepare(self) -> None:  # noqa: D102
        self.skills = self.maze.skills


class BoundedSkilled(Skilled):
    """Looks three choices ahead, and then guesses by the straight line."""

    sweeps = 3

    def guess(self) -> np.ndarray:  # noqa: D102
        return -self.distance()


class LearningSkilled(Skilled):
    """Also learns each goal's values without a model, and leans on them."""

    def prepare(self) -> None:  # noqa: D102
        super().prepare()
        self.q = defaultdict[int, np.ndarray](lambda: np.zeros(self.maze.after.shape))

    def logits(self, state: int) -> np.ndarray:  # noqa: D102
        firsts = [*range(self.n_actions), *((skill(state, self.rng) or [0])[0] for skill in self.skills)]
        return super().logits(state) + 0.5 * self.q[self.goal][state, firsts]

    def learn(self, state: int, action: int, entered: int) -> None:  # noqa: D102
        q = self.q[self.goal]
        target = self.reward(state, action) + self.discount * q[entered].max() * (entered != self.goal)
        q[state, action] += 0.4 * (target - q[state, action])


FLAT_SEEN = {  # these shaped the rules of `compare` or `discover`
    "another β and γ": Impatient,
    "liking a place": PlaceLover,
    "fading habits": FadingHabit,
    "wall follower": WallFollower,
    "Dyna": Dyna,
    "successor learner": SuccessorLearner,
    "learning across goals": SharingLearner,
    "tree search on a budget": TreeSearcher,
    "drifting attention": Drifter,
    "private costs": PrivateCosts,
}
FLAT_UNSEEN = {  # written after both rules were fixed
    "episodic control": EpisodicController,
    "momentum over several steps": Momentum,
    "tiring, and differing widely": Tiring,
    "shunning places": PlaceAvoider,
    "new beliefs on each trip": Sampler,
}
SKILLED = {"options": Skilled, "options, bounded": BoundedSkilled, "options, learning": LearningSkilled}
