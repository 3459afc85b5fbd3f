"""The public names, which `bihrl` loads on first use."""

from bihrl import candidates, plots, taxi
from bihrl._study.fitted import FittedAgent
from bihrl.analysis.checks.choices import predict_choices
from bihrl.analysis.checks.held_out import score_held_out
from bihrl.analysis.checks.predictive import predictive_check
from bihrl.analysis.checks.prior_swaps import side_by_side, swap_priors
from bihrl.analysis.checks.segmentation import segment
from bihrl.analysis.comparison.compare import compare
from bihrl.analysis.comparison.placebos import placebos
from bihrl.analysis.comparison.recovery import recover, recover_models
from bihrl.analysis.comparison.rivals import rivals
from bihrl.analysis.comparison.subjects import subject_evidence
from bihrl.analysis.diagnostics.convergence import Diagnosis, diagnose
from bihrl.analysis.discovery.discover import discover
from bihrl.analysis.discovery.result import Discovery
from bihrl.analysis.prediction.information import choose_tasks
from bihrl.analysis.prediction.predict import predict
from bihrl.analysis.report.export import export_report
from bihrl.analysis.report.page import write_report
from bihrl.analysis.results.exports import write_trajectories
from bihrl.analysis.results.files import load_result, save_result
from bihrl.analysis.results.marginals import likeliest_sets
from bihrl.inference.exact.enumeration import ExactPosterior, exact
from bihrl.inference.fitting.sampling import fit, sample
from bihrl.inference.goals.fit import GoalFit, fit_goals
from bihrl.inference.goals.posterior import GoalSeeker, GoalTracker, goal_posterior
from bihrl.inference.mcmc.steps.policy_walk import PolicyWalk
from bihrl.model.agents.acting.simulation import SimulatedTrajectory, simulate
from bihrl.model.agents.agent import Agent, coords
from bihrl.model.agents.plan import Plan, plan
from bihrl.model.agents.planners.look_ahead import LookAhead
from bihrl.model.data.files import TrajectoryList, read_trajectories
from bihrl.model.data.goals import goal_tasks
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.hierarchical_planner import HierarchicalPlanner, predicted_trajectories
from bihrl.model.distributions.subset import Subset
from bihrl.model.distributions.times import lognormal_times
from bihrl.model.likelihood.goal_plan import GoalPlan, plan_goals
from bihrl.model.likelihood.likelihood import log_likelihood
from bihrl.model.options.option import Option
from bihrl.model.support.failures import ConvergenceError, ConvergenceWarning
from bihrl.model.worlds.mdp import MDP

__all__ = [
    "MDP",
    "Agent",
    "ConvergenceError",
    "ConvergenceWarning",
    "Diagnosis",
    "Discovery",
    "ExactPosterior",
    "FittedAgent",
    "GoalFit",
    "GoalPlan",
    "GoalSeeker",
    "GoalTracker",
    "HierarchicalPlanner",
    "LookAhead",
    "Option",
    "Plan",
    "PolicyWalk",
    "SimulatedTrajectory",
    "Subset",
    "Trajectory",
    "TrajectoryList",
    "candidates",
    "choose_tasks",
    "compare",
    "coords",
    "diagnose",
    "discover",
    "exact",
    "export_report",
    "fit",
    "fit_goals",
    "goal_posterior",
    "goal_tasks",
    "likeliest_sets",
    "load_result",
    "log_likelihood",
    "lognormal_times",
    "placebos",
    "plan",
    "plan_goals",
    "plots",
    "predict",
    "predict_choices",
    "predicted_trajectories",
    "predictive_check",
    "read_trajectories",
    "recover",
    "recover_models",
    "rivals",
    "sample",
    "save_result",
    "score_held_out",
    "segment",
    "side_by_side",
    "simulate",
    "subject_evidence",
    "swap_priors",
    "taxi",
    "write_report",
    "write_trajectories",
]
