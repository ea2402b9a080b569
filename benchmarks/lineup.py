"""Which peers run on a case, and in which forms."""

from typing import NamedTuple

from benchmarks.case import Case
from benchmarks.samplers import SAMPLERS

type Entry = tuple[str, str]
"""The names of a sampler and of a form."""

#: The fastest entries at the default sizes. ``--peers all --all-forms`` checks a row.
LEADERS: dict[str, tuple[Entry, ...]] = {
    "bridge": (("nutpie", "brownian"), ("nutpie", "girsanov")),
    "crossing": (("nutpie", "brownian"), ("nutpie", "girsanov")),
    "observed_well": (("nutpie", "bridges"), ("nutpie", "conditioned"), ("mici", "conditioned")),
    "lorenz_initial": (("numpyro", "scan"), ("blackjax", "scan")),
    "lorenz_forced": (("nutpie", "centred"),),
    "lotka_volterra": (("numpyro", "scan"), ("blackjax", "scan")),
    "local_level": (("numpyro", "bridges"), ("nutpie", "bridges"), ("kalman", "Kalman")),
    "faint_noise": (("nutpie", "residuals"), ("nutpie", "bridges")),
    "every_node": (("nutpie", "centred"),),
    **dict.fromkeys(
        [
            *("unknown_noise", "state_noise", "volatility", "lorenz_white", "tbill", "small"),
            *("counts", "heavy_tails", "precise", "long_horizon", "integrals", "coupled"),
            *("groups", "many_parameters"),
        ],
        (("nutpie", "bridges"),),
    ),
}


class Lineup(NamedTuple):
    """The choice of the command line.

    Attributes
    ----------
    samplers : tuple of str
    forms : tuple of str
        If there are any, no others run.
    slow : bool
        Whether the forms that are known to be slow run too.
    best : bool
        Whether only the `LEADERS` run, on a case that has any.
    """

    samplers: tuple[str, ...] = ("nutpie",)
    forms: tuple[str, ...] = ()
    slow: bool = False
    best: bool = False

    def entries(self, case: Case) -> list[Entry]:
        """Return what runs on a case."""
        possible = [(name, form) for name in self.samplers for form in SAMPLERS[name].forms(case)]
        if self.forms:
            return [(name, form) for name, form in possible if form in self.forms]
        if self.best:
            leaders = LEADERS.get(case.name) or Lineup().entries(case)
            return [entry for entry in possible if entry in leaders]
        return [(name, form) for name, form in possible if self.slow or form not in case.slow]
