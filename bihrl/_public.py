"""The public names, which `bihrl` loads on first use."""

from bihrl import candidates, taxi
from bihrl.analysis.comparison import compare
from bihrl.analysis.diagnostics import Diagnosis, diagnose
from bihrl.analysis.exports import write_trajectories
from bihrl.analysis.files import load_result, save_result
from bihrl.analysis.marginals import likeliest_sets
from bihrl.analysis.predictive import predictive_check
from bihrl.analysis.prior_swaps import side_by_side, swap_priors
from bihrl.analysis.recovery import recover, recover_models
from bihrl.analysis.report import write_report
from bihrl.analysis.segmentation import segment
from bihrl.inference.enumeration import ExactPosterior, exact
from bihrl.inference.goal_fit import GoalFit, fit_goals
from bihrl.inference.goal_posterior import GoalSeeker, GoalTracker, goal_posterior
from bihrl.inference.policy_walk import PolicyWalk
from bihrl.inference.sampling import sample
from bihrl.model.failures import ConvergenceWarning
from bihrl.model.goal_plan import GoalPlan, plan_goals
from bihrl.model.goals import goal_tasks
from bihrl.model.likelihood import log_likelihood
from bihrl.model.mdp import MDP
from bihrl.model.observed import HierarchicalPlanner, predicted_trajectories
from bihrl.model.options import Option
from bihrl.model.parameters import ConvergenceError
from bihrl.model.planner import Plan, plan
from bihrl.model.simulation import SimulatedTrajectory, simulate
from bihrl.model.subset import Subset
from bihrl.model.tasks import coords
from bihrl.model.trajectories import Trajectory
from bihrl.model.trajectory_files import TrajectoryList, read_trajectories
from bihrl.model.variants import placebos, rivals

__all__ = [
    "MDP",
    "ConvergenceError",
    "ConvergenceWarning",
    "Diagnosis",
    "ExactPosterior",
    "GoalFit",
    "GoalPlan",
    "GoalSeeker",
    "GoalTracker",
    "HierarchicalPlanner",
    "Option",
    "Plan",
    "PolicyWalk",
    "SimulatedTrajectory",
    "Subset",
    "Trajectory",
    "TrajectoryList",
    "candidates",
    "compare",
    "coords",
    "diagnose",
    "exact",
    "fit_goals",
    "goal_posterior",
    "goal_tasks",
    "likeliest_sets",
    "load_result",
    "log_likelihood",
    "placebos",
    "plan",
    "plan_goals",
    "predicted_trajectories",
    "predictive_check",
    "read_trajectories",
    "recover",
    "recover_models",
    "rivals",
    "sample",
    "save_result",
    "segment",
    "side_by_side",
    "simulate",
    "swap_priors",
    "taxi",
    "write_report",
    "write_trajectories",
]
