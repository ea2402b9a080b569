"""The three step methods. They differ only in how a proposal is made."""

from typing import Any

from pymc_pathspace.numerics.method import Method
from pymc_pathspace.sampling.base import PathStep
from pymc_pathspace.sampling.nodewise import NodewiseLangevin


class PCN(PathStep):
    """Preconditioned Crank-Nicolson: ``w' = cos(angle) w + sin(angle) N(0, I)``.

    Proposals preserve the reference, so the acceptance rate does not fall as the grid is refined.
    No gradient is needed. Without one, the reference is the prior on the paths, and is learnt
    from the tuning draws on the other variables. The arguments are those of `PathStep`.

    References
    ----------
    Cotter, Roberts, Stuart and White (2013). MCMC methods for functions.
    """

    name = "pcn"
    _method = Method(kicks=False, trajectories=False, fitted=True, acceptance=0.3, gliding=True)


class SPDELangevin(PathStep):
    """A Crank-Nicolson step of the preconditioned Langevin SPDE, with a Metropolis test.

    The equation is ``dw = -(w + grad Phi(w)) dtau + sqrt(2) dW`` in the coordinates of the
    reference, and its time step is ``2 tan(angle / 2)**2``. The arguments are those of
    `PathStep`, and two more. Either of those, away from its default, gives a step on the values
    at the nodes. That step needs a path with a constant sigma, ignores `reference`, leaves
    parameters to another step, and takes `step_size` as the time step.

    Parameters
    ----------
    preconditioned : bool, default True
        False gives ``du = (u'' - grad Phi(u)) dtau + sqrt(2) dw``, by finite elements.
    theta : float, default 0.5
        The weight of the new path in the linear part. Any other value is for study: its
        acceptance rate falls to zero as the grid is refined.

    References
    ----------
    Beskos, Roberts, Stuart and Voss (2008). MCMC methods for diffusion bridges.
    """

    name = "spde_langevin"
    _method = Method(kicks=True, trajectories=False, fitted=True, acceptance=0.6)

    def __new__(
        cls,
        vars: Any = None,
        reference: Any = "fitted",
        preconditioned: bool = True,
        *,
        theta: float = 0.5,
        **kwargs: Any,
    ) -> Any:
        """Choose between the step on the noise and the one on the nodes."""
        if preconditioned and theta == 0.5:
            return super().__new__(cls, vars, reference, **kwargs)
        return NodewiseLangevin(vars, preconditioned=preconditioned, theta=theta, **kwargs)

    def __init__(
        self,
        vars: Any = None,
        reference: Any = "fitted",
        preconditioned: bool = True,
        *,
        theta: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(vars, reference, **kwargs)


class PathHMC(PathStep):
    """Hilbert-space HMC, the default: exact rotations for the reference, kicks for the rest.

    The length of a trajectory is tuned and jittered. Where the reference is so close that kicks
    would cost more than they gain, it mostly proposes independent draws, unless `step_size` or
    `target_accept` is given. The arguments are those of `PathStep`.

    References
    ----------
    Beskos, Pinski, Sanz-Serna and Stuart (2011). Hybrid Monte Carlo on Hilbert spaces.
    """

    name = "path_hmc"
    _method = Method(kicks=True, trajectories=True, fitted=True, acceptance=0.92, gliding=True)
