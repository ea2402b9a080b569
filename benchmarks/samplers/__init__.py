"""The peers' samplers, and the forms of a case that each one takes.

A sampler's module is imported when it first runs, since all but nutpie are optional. Its ``run``
takes a case, a form, the seeds and the cap, and yields a label and a `Run` for each variant and
seed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from importlib.metadata import distributions
from typing import NamedTuple

from benchmarks.case import Case
from benchmarks.measure import Run


class Sampler(NamedTuple):
    """Its module here, the package that it needs, and the forms of a case that suit it."""

    module: str
    distribution: str
    forms: Callable[[Case], Iterable[str]]

    @property
    def installed(self) -> bool:
        """Whether the package is there."""
        return any(distributions(name=self.distribution))

    def run(
        self, case: Case, form: str, seeds: Sequence[int], cap: float
    ) -> Iterator[tuple[str, Run]]:
        """Run each variant on one form, for at most `cap` CPU seconds a seed."""
        return import_module(f"{__name__}.{self.module}").run(case, form, seeds, cap)


def _without_scipy(case: Case) -> list[str]:
    """Leave out `pm.ode`, whose solver JAX cannot call."""
    return [form for form in case.peers if form != "pm.ode"]


SAMPLERS = {
    "nutpie": Sampler("nutpie_nuts", "nutpie", lambda case: case.peers),
    "numpyro": Sampler("numpyro_nuts", "numpyro", _without_scipy),
    "blackjax": Sampler("blackjax_nuts", "blackjax", _without_scipy),
    "mgrad": Sampler("blackjax_mgrad", "blackjax", lambda case: case.whitened),
    "mici": Sampler("mici_hmc", "mici", lambda case: case.whitened),
    "cuqipy": Sampler("cuqipy_pcn", "cuqipy", lambda case: case.whitened),
    "kalman": Sampler("kalman", "pymc-extras", lambda case: case.marginals),
}
