"""Keep in a result what a forecast continues, and refuse a forecast from one that lacks it.

PyMC draws from the prior whatever a result does not hold. Which variables those are is first known
when it compiles the forecast, so the refusal is a pass over that graph.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable, optdb
from pytensor.graph import FunctionGraph, Variable
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.graph.traversal import ancestors, walk
from pytensor.raise_op import CheckAndRaise

from pymc_pathspace.graph.static import is_draw, value_parents
from pymc_pathspace.processes.declared import declared_in

_PASS = "pathspace_refuse_omitted"


def with_sources(model: Any, names: Collection[str]) -> set[str]:
    """These names, and for each path among them its drivers and the variables that it follows."""
    paths = {x.path.name for x in declared_in(model.named_vars.values())}
    named = [model.named_vars[name] for name in names if name in paths]
    drivers = [variable for x in declared_in(named) for variable in (x.path, x.state)]
    free = set(ancestors(named)) & set(model.free_RVs)
    return {*names, *(x.name for x in (*drivers, *free))}


def mark_omitted(model: Any, kept: Collection[str]) -> None:
    """Note which free variables the model's latest result does not hold."""
    for variable in model.free_RVs:
        variable.tag.omitted = variable.name not in kept


def mark_forecast(forecast: Variable, name: str, fitted: Collection[Variable]) -> None:
    """Note that a variable continues a path of these `fitted` variables, with fresh noise."""
    forecast.tag.forecast = name
    for x in ancestors([forecast]):
        if x in fitted:
            x.tag.source = True
        elif is_draw(x):
            x.tag.fresh = True
    # Not at import, which changes nothing; and first, while each random variable is one node.
    if _PASS not in optdb:
        optdb.register(_PASS, _refuse_omitted, "fast_run", "fast_compile", position=-1)


@graph_rewriter
def _refuse_omitted(fgraph: FunctionGraph) -> None:
    used = list(walk(fgraph.outputs, value_parents))
    # A variable that the result does hold is an input, which has no owner.
    drawn = [x for x in used if x.owner is not None and not hasattr(x.tag, "fresh")]
    redrawn = [x for x in drawn if getattr(x.tag, "omitted", False)]
    if not all(isinstance(x, SharedVariable) for x in fgraph.inputs):
        # The graph reads some result, which need not be the latest, or one of ours.
        sources = (x for x in drawn if hasattr(x.tag, "source"))
        redrawn = redrawn or [x for x in sources if x not in fgraph.outputs]
    elif set(redrawn) <= set(fgraph.outputs):  # a draw of the whole prior
        return
    if not redrawn:
        return
    names = sorted(str(x.name) for x in redrawn)
    for forecast in (x for x in used if x.owner is not None and hasattr(x.tag, "forecast")):
        message = (
            f"the forecast {forecast.tag.forecast!r} would draw {names} from the prior, because "
            "the result lacks them, or their inputs have changed. Sample again with them in "
            "var_names. For a path that is observed, give the data as through= instead. To draw "
            "from the prior on purpose, ask for them as well."
        )
        # PyTensor would only log an exception that a rewrite raises.
        fgraph.replace(forecast, CheckAndRaise(ValueError, message)(forecast, np.array(False)))
