"""Rank the values that made a data set among the posterior draws given that data set."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pymc.initial_point import make_initial_point_fn

import pymc_pathspace as ps
from calibration.families import Family, build

STEPS = {"PathHMC": ps.PathHMC, "SPDELangevin": ps.SPDELangevin, "PCN": ps.PCN}
#: Correlated draws would pile the ranks up at both ends, even for a correct sampler.
KEPT, THINNING = 19, 10


class Experiment:
    """A family's models, compiled once. Data come from `source`, by default the family itself."""

    def __init__(self, family: Family, source: Family | None = None) -> None:
        self.world, self.model = build(source or family, fitted=False), build(family, fitted=True)
        self._initial_point = make_initial_point_fn(model=self.model)
        (ranked,) = self.model.replace_rvs_by_values([self.model["ranked"]])
        self._ranked = self.model.compile_fn(
            ranked, inputs=self.model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
        )

    def ranks(self, make_step: Callable[..., Any], replicates: int, seed: Any) -> pd.DataFrame:
        """A row of ranks for each data set, jittered so that they are uniform on (0, 1)."""
        rng, step = np.random.default_rng(seed), make_step(model=self.model)
        names = [variable.name for variable in self.model.data_vars]
        variables = [self.world[name] for name in ["ranked", *names]]
        drawn = pm.draw(variables, replicates, random_seed=rng, mode="FAST_COMPILE")
        below = []
        for truth, *data in zip(*drawn, strict=True):
            pm.set_data(dict(zip(names, data, strict=True)), model=self.model)
            below.append(np.sum(self._chain(step, rng) < truth, axis=0))
        ranks = (below + rng.random(np.shape(below))) / (KEPT + 1)
        return pd.DataFrame(ranks, columns=self.model.coords["quantity"])

    def _chain(self, step: Any, rng: np.random.Generator) -> np.ndarray:
        """The loop of `pm.sample`, whose set-up would cost more than these short chains do."""
        point, kept = self._initial_point(0), []
        step.setup_chain(rng.spawn(1)[0], step.default_tune_steps, KEPT * THINNING)
        for _ in range(step.default_tune_steps):
            point, _ = step.step(point)
        step.stop_tuning()
        for _ in range(KEPT):
            for _ in range(THINNING):
                point, _ = step.step(point)
            kept.append(self._ranked(point))
        return np.array(kept)
