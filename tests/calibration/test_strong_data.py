"""Default fits against enumeration, where the data are strong enough to part the modes. `make calibrate` runs this."""

import numpy as np
from detours import P_OPTION, P_REWARD, bernoulli_model, shared_cells, walks_in

import bihrl

DATA_SETS = 200


def test_default_fits_of_300_walks_agree_with_exact_where_rewards_and_options_share_cells():
    gaps, passed = [], []
    for seed in range(DATA_SETS):
        rng = np.random.default_rng(seed)
        world = shared_cells(rng)
        walks = walks_in(world, rng, theta=rng.random(4) < P_REWARD, omega=rng.random(6) < P_OPTION)
        model = bernoulli_model(world, walks)
        idata = bihrl.sample(cores=1, seed=seed, progressbar=False, model=model)
        gap = abs(idata["posterior"].to_dataset().mean(("chain", "draw")) - bihrl.exact(model).mean).max()
        gaps.append(max(gap["theta"].item(), gap["omega"].item()))
        passed.append(bihrl.diagnose(idata).converged)
    gaps, passed = np.array(gaps), np.array(passed)
    print(f"{(gaps <= 0.05).sum()} of {DATA_SETS} within 0.05; the largest gap is {gaps.max():.3f}")
    print(f"{passed.sum()} called converged; their largest gap is {gaps[passed].max():.3f}")
    print(f"seeds that missed either: {np.flatnonzero((gaps > 0.05) | ~passed).tolist()}")
    assert (gaps <= 0.05).sum() >= 190
    assert gaps[passed].max() < 0.15
