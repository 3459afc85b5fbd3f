"""A task for each goal that trajectories head for."""

from collections.abc import Hashable, Iterable
from functools import cache

from bihrl.model.data.links import Links, world_with
from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks, Worlds


def goal_tasks(
    mdp: Worlds, trajectories: Iterable[Trajectory], *, reward: float, options_see_goal: bool = True
) -> dict[tuple[Hashable, Hashable], MDP]:
    """Return the world of each distinct goal, to pass as `mdp` where these trajectories are scored or simulated.

    Parameters
    ----------
    mdp : MDP, or a mapping from task to MDP
    trajectories : sequence of Trajectory
        Each gives its `goal`. One without keeps its world as it is. A goal that is a link gets a world of its own.
    reward : float
        Added to the step that enters the goal.
    options_see_goal : bool
        As in `MDP.with_goal`.

    Returns
    -------
    dict
        Results of `MDP.with_goal`, by ``(task, goal)``; the task is None if `mdp` is a single world.
    """
    tasks = Tasks(mdp)
    trajectories = as_trajectories(trajectories, "trajectories")
    wanted = dict.fromkeys((tasks.number_of(trajectory.task), trajectory.goal) for trajectory in trajectories)
    for task, goal in wanted:
        if goal is not None and tasks.mdps[task].goal not in (None, goal):
            raise InputError(f"a trajectory has the goal {goal!r}, but its world's is {tasks.mdps[task].goal!r}")
    links_of = cache(Links)
    worlds = {}
    for task, goal in wanted:
        world = tasks.mdps[task]
        if goal is not None:
            world = world_with(goal, world, links_of).with_goal(goal, reward=reward, options_see_goal=options_see_goal)
        worlds[tasks.names[task], goal] = world
    return worlds
