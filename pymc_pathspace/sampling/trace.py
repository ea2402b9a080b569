"""A trace that holds the result once: no noise, no warm-up draws, and no copy at the end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pymc.backends.ndarray import NDArray
from pymc.blocking import PointType
from pytensor.tensor import TensorVariable

from pymc_pathspace.graph.native import NativeFunction
from pymc_pathspace.graph.static import shape_of
from pymc_pathspace.sampling.result import dataset

_CHAIN = "chain_number"


class Recorder:
    """Computes some variables of a model from a point."""

    def __init__(self, model: Any, variables: Sequence[TensorVariable], mode: Any = None) -> None:
        inputs = {value.name: value for value in model.value_vars}
        graphs = model.replace_rvs_by_values(variables)
        outputs = {variable.name: graph for variable, graph in zip(variables, graphs, strict=True)}
        with model:
            self._function = NativeFunction(inputs, outputs, mode)
        self._function.compile()
        self._results = {v.name: np.empty(shape_of(v), v.dtype) for v in variables}
        self._arguments: dict[str, Any] = {}

    def __call__(self, point: PointType) -> dict[str, Any]:
        """The values, in arrays that the next call overwrites."""
        if not self._arguments:
            self._arguments = {name: np.array(value, order="C") for name, value in point.items()}
            self._binding = self._function.bind(self._arguments, self._results)
        for name, value in point.items():
            self._arguments[name][...] = value
        if not self._binding():
            self._function.explain_failure(self._arguments)
        return self._results


class LeanTrace(NDArray):
    """Writes each chain's draws straight into the arrays of the result.

    PyMC copies a trace to convert it. So a slice of this one shows PyMC only the chain's
    number, and `fill` puts the draws in the result.
    """

    def __init__(self, model: Any, draws: dict[str, Any], recorder: Recorder) -> None:
        shapes = {name: array.shape[2:] for name, array in draws.items()}
        dtypes = {name: array.dtype for name, array in draws.items()}
        variables = [model[name] for name in draws]
        super().__init__(None, model, variables, fn=recorder, var_shapes=shapes, var_dtypes=dtypes)
        self.all_draws = draws
        #: The chains that were cut short. PyMC's copies of the trace share this set.
        self._interrupted: set[int] = set()

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        """Take this chain's part of the arrays. PyMC allocates only the statistics."""
        self.samples: dict[str, Any] = {}
        self.var_shapes: dict[str, Any] = {}
        self._kept = 0
        super().setup(draws, chain, sampler_vars)
        self.samples = {name: array[chain] for name, array in self.all_draws.items()}

    def record(self, point: PointType, sampler_stats: Any = None, *, in_warmup: bool) -> None:
        """Keep the statistics, and after tuning the variables too."""
        if self._interrupted:  # On one core, PyMC answers Ctrl-C by starting the next chain.
            raise KeyboardInterrupt
        if not in_warmup:
            for name, value in self.fn(point).items():
                self.samples[name][self._kept] = value
            self._kept += 1
        for columns, stats in zip(self._stats, sampler_stats, strict=True):
            for name, value in stats.items():
                columns[name][self.draw_idx] = value
        self.draw_idx += 1

    def close(self) -> None:
        """End this chain."""
        if self.draw_idx < self.draws:
            self._interrupted.add(self.chain)
        super().close()

    def get_values(self, varname: str, burn: int = 0, thin: int = 1) -> Any:
        """The draws after tuning so far, for a callback."""
        return self.samples[varname][: self._kept][burn::thin]

    def _slice(self, idx: slice) -> NDArray:
        plain = NDArray.__new__(NDArray)
        vars(plain).update(vars(self))
        plain.vars = [TensorVariable(self.vars[0].type, None, name=_CHAIN)]
        plain.samples = {_CHAIN: np.full(self.draw_idx, self.chain)}
        return plain._slice(idx)

    def fill(self, idata: Any, idata_kwargs: dict[str, Any]) -> None:
        """Put the draws in the result of `pm.sample`. After Ctrl-C, PyMC may keep only some."""
        numbers = idata.posterior[_CHAIN].to_numpy()
        chains = numbers[:, 0]
        kept = slice(len(chains)) if np.array_equal(chains, range(len(chains))) else chains
        draws = {name: array[kept, : numbers.shape[1]] for name, array in self.all_draws.items()}
        idata["posterior"] = dataset(self.model, draws, idata.posterior.attrs, idata_kwargs)
