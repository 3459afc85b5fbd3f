"""The paper's Figures 3 and 4, with its values beside ours."""

from collections.abc import Callable
from concurrent.futures import Executor
from itertools import product

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from bihrl.analysis.experiments.wikispeedia.data import Split, Wikispeedia
from bihrl.analysis.experiments.wikispeedia.scoring import LENGTHS, SEEN, Evaluator, plan_articles, top_options

FIGURES = ("figure3.png", "figure4.png")
TABLES = ("figure3.csv", "figure4.csv")
_BETAS = (0.4, 0.6, 0.8, 1.0, 1.2)
# From the authors' plotting code: the training loss for each number of options and β, and accuracies [k, n].
_PAPER_NLL = {
    0: (197_700, 189_300, 186_661, 187_439, 190_833),
    25: (145_366, 144_608, 148_250, 153_980, 161_030),
    50: (124_730, 127_081, 135_500, 140_261, 148_440),
    75: (113_000, 117_460, 124_300, 132_417, 141_200),
    100: (105_500, 109_882, 117_248, 125_753, 134_773),
    150: (94_935, 100_400, 108_700, 117_917, 127_449),
}
_WEST_AND_LESKOVEC = {
    "West & Leskovec, TF-IDF": [[0.60, 0.54, 0.53], [0.74, 0.685, 0.66], [0.77, 0.75, 0.73]],
    "West & Leskovec, hand-built": [[0.628, 0.637, 0.590], [0.81, 0.77, 0.75], [0.805, 0.830, 0.815]],
}
_PAPER_ACCURACY = {"the paper, no options": 0.62, "the paper, with options": 0.66}


def reproduce(
    data: Wikispeedia, split: Split, executor: Executor | None, say: Callable[[str], None]
) -> tuple[dict[str, Figure], dict[str, pd.DataFrame]]:
    """Return the figures and their numbers, by file name. Figure 4's models have the least training loss."""
    train, test = data.split(split)
    options = top_options(data.mdp, train, max(_PAPER_NLL))
    goals = list(dict.fromkeys(game.goal for game in train))
    rows = []
    for count, papers in _PAPER_NLL.items():
        say(f"Planning with {count} options")
        for beta, paper in zip(_BETAS, papers, strict=True):
            plan = plan_articles(data.mdp, options[:count], beta, executor, goals=goals)
            rows.append((count, beta, -plan.log_likelihood(train).sum(), paper))
    losses = pd.DataFrame(rows, columns=["options", "beta", "train_nll", "paper"])

    evaluator = Evaluator(data, test, executor)
    cells = {}
    for _, settings in losses.groupby(losses["options"] > 0):
        count, beta, *_ = rows[settings["train_nll"].idxmin()]
        plan = plan_articles(data.mdp, options[:count], beta, executor)
        cells[f"{count or 'no'} options, β = {beta}"] = evaluator.summary(plan)["accuracy_by_k_and_n"]
    cells |= {"shortest path": evaluator.summary(None)["accuracy_by_k_and_n"]} | _WEST_AND_LESKOVEC
    columns = [f"k{k}_n{n}" for k, n in product(SEEN, LENGTHS)]
    accuracies = pd.DataFrame([np.ravel(table) for table in cells.values()], list(cells), columns)
    means = pd.concat([accuracies.mean(axis=1), pd.Series(_PAPER_ACCURACY)]).rename("mean")
    tables = losses, means.to_frame().join(accuracies).rename_axis("model").reset_index()
    figures = _plot_losses(losses), _plot_accuracies(accuracies, means)
    return dict(zip(FIGURES, figures, strict=True)), dict(zip(TABLES, tables, strict=True))


def _plot_losses(losses: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    titles = {"train_nll": "bihrl", "paper": "The paper, whose normaliser leaves out the options"}
    for panel, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for count, curve in losses.groupby("options"):
            colour = colormaps["viridis"](0.9 * count / max(_PAPER_NLL)) if count else "#e66101"
            panel.plot(curve["beta"], curve[column] / 1000, "o-", color=colour, label=f"{count} options")
        panel.set(title=title, xlabel="β", xticks=_BETAS, ylabel="training loss, thousands of nats")
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _plot_accuracies(accuracies: pd.DataFrame, means: pd.Series) -> Figure:
    figure = Figure(figsize=(10.5, 4), layout="constrained")
    *panels, overall = figure.subplots(1, len(SEEN) + 1, sharey=True, width_ratios=[1, 1, 1, 0.5])
    for number, (name, mean) in enumerate(means.items()):
        style = {"color": colormaps["tab10"](number), "marker": "x" if name in _PAPER_ACCURACY else "o"}
        overall.plot([name in _PAPER_ACCURACY], [mean], linestyle="", label=f"{name}: {mean:.1%}", **style)
        for panel, k in zip(panels, SEEN, strict=True):
            if name in accuracies.index:
                panel.plot(LENGTHS, accuracies.loc[name].filter(like=f"k{k}_"), **style)
            panel.set(title=f"after {k} articles", xlabel="articles in the game", xticks=LENGTHS)
    panels[0].set(ylabel="pairwise accuracy")
    overall.set(title="mean", xticks=[], xlim=(-1, 2))
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure
