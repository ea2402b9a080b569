"""A model as the samplers see it: an energy, minus the log density, on a flat position.

The position is the parameters theta, then the noise eta of each stack of paths. One compiled
function serves every purpose; which loops and gains it is bound to decides what it computes.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pymc_pathspace.numerics.binding import Arrays, Bindable, Binding
from pymc_pathspace.numerics.coupling import Coupling
from pymc_pathspace.numerics.feedback import Feedback
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.live import Live
from pymc_pathspace.numerics.pinch import Pinch
from pymc_pathspace.numerics.recursion import Array, Indices, Recursion, idle
from pymc_pathspace.numerics.symbolic.expression import ordered
from pymc_pathspace.numerics.symbolic.layout import Access, tiled
from pymc_pathspace.numerics.symbolic.loop import Program, run

#: The leading entries of a snapshot.
ENERGY, LOG_DENSITY, LOG_LIKELIHOOD = range(3)
_SCALARS = ("energy", "log density", "log likelihood")

type Shape = tuple[int, ...]
type Horizons = Sequence[int | None] | None


class Stack(NamedTuple):
    """Paths that run as one recursion, and the shapes of its arrays in the compiled function."""

    feedback: Feedback
    noise_shape: Shape
    block_sizes: tuple[int, ...]


class Layout(NamedTuple):
    """What a compiled model takes. Its input and output keys are those used in `Target.bind`."""

    parameters: dict[str, Shape]
    stacks: tuple[Stack, ...]
    #: The positions in theta of the parameters that act on the gains.
    dials: Indices
    #: Directions in theta, as rows, that between them move every local dial.
    local_moves: Array
    differentiable: bool


class Steering(NamedTuple):
    """The gains of each stack that has any; and how theta turns the dials.

    A dial reads ``radius tanh((theta - centre) / radius)``, so that far from where they were
    fitted the gains stop changing. The rows of `dials` are the centre, the radius, and the slope
    of the log Jacobian.
    """

    form: Form
    gains: tuple[Array | None, ...]
    dials: Array
    #: The log Jacobian from eta to xi with the dials at zero.
    log_determinant: float = 0.0
    #: For some stacks, columns of the gains that are known to hold zeros.
    zeros: Mapping[int, frozenset[int]] = {}
    #: For each stack with live gains, how theta moves its data.
    couplings: Mapping[int, Coupling] = {}
    #: With live gains, any map from the position's theta to the model's.
    pinch: Pinch | None = None


class Reference(NamedTuple):
    """The whole change of variables. In its coordinates the posterior is close to N(0, I)."""

    steering: Steering
    frame: Frame

    @property
    def log_determinant(self) -> float:
        """The constant part of its log Jacobian. The energy includes the rest."""
        return self.steering.log_determinant + self.frame.log_determinant


def split(flat: NDArray[Any], shapes: Sequence[Shape]) -> list[Any]:
    """Views of an array's leading entries, in these shapes."""
    ends = [0, *accumulate(map(math.prod, shapes))]
    return [flat[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False)]


class Target:
    """The arrays on which a compiled model works. Each evaluation overwrites them.

    `snapshot` holds all that identifies a state of the chain, whatever the reference: three
    scalars, each stack's noise xi and path, and theta. `fixed` holds the values of the variables
    that other steps move, and `power` tempers the likelihood.
    """

    def __init__(self, function: Bindable, layout: Layout, fixed: dict[str, Any]) -> None:
        self.function, self.layout, self.stacks, self.fixed = function, layout, layout.stacks, fixed
        self.recursions = [stack.feedback.recursion for stack in self.stacks]
        self._noise_shapes = [(r.rows, r.noises) for r in self.recursions]
        self._path_shapes = [(r.rows, r.states) for r in self.recursions]
        self.parameters = sum(int(np.prod(shape)) for shape in layout.parameters.values())
        self.size = self.parameters + sum(r.rows * r.noises for r in self.recursions)
        recorded = len(_SCALARS) + sum(r.rows * (r.noises + r.states) for r in self.recursions)
        work = np.zeros(recorded + self.size)
        self.snapshot, self.position = work[: recorded + self.parameters], work[recorded:]
        self.theta = self.position[: self.parameters]
        self.gradient = np.zeros(self.size)
        self.power = np.ones(())
        self.given = [np.zeros(shape) for shape in self._path_shapes]
        self.path_gradients = [np.zeros(shape) for shape in self._path_shapes]
        self.blocks = [[np.zeros(size) for size in stack.block_sizes] for stack in self.stacks]
        self._rooms: dict[tuple[int, bytes], Array] = {}
        self._prior_bindings: dict[Any, Binding] = {}
        at_rest = np.outer([0, 1, 0], np.ones(len(layout.dials)))
        self.prior = Steering(Form.PRIOR, (None,) * len(self.stacks), at_rest)

    def theta_of(self, snapshot: NDArray[Any]) -> NDArray[Any]:
        """The parameters in a snapshot."""
        return snapshot[len(snapshot) - self.parameters :]

    def named(self, theta: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The parameters by name, as views."""
        shapes = self.layout.parameters
        return dict(zip(shapes, split(theta, list(shapes.values())), strict=True))

    def noises_of(self, snapshot: Array) -> list[Array]:
        """Each stack's xi in a snapshot, as views."""
        return split(snapshot[len(_SCALARS) :], self._noise_shapes)

    def paths_of(self, snapshot: NDArray[Any]) -> list[NDArray[Any]]:
        """Each stack's states in a snapshot, as views."""
        return split(snapshot[len(_SCALARS) + self.size - self.parameters :], self._path_shapes)

    def bind(
        self,
        steering: Steering,
        *,
        gradient: bool = False,
        snapshot: bool = False,
        inputs: bool = False,
        horizons: Horizons = None,
    ) -> Binding:
        """An evaluation at `position`, which always writes the energy.

        It also writes what is asked for: the `gradient`, the rest of the `snapshot`, or the
        recursions' `inputs` (`blocks` and `path_gradients`). From its row in `horizons`
        on, a stack's path is not solved for but copied from `given`.
        """
        key = gradient, snapshot, inputs, horizons and tuple(horizons)
        if steering is self.prior and key in self._prior_bindings:
            return self._prior_bindings[key]
        writes: dict[Any, Any] = {name: self.snapshot[i : i + 1] for i, name in enumerate(_SCALARS)}
        if gradient:
            writes |= {("gradient", k): x for k, x in self.named(self.gradient).items()}
            writes |= {(i, "noise gradient"): x for i, x in enumerate(self._etas(self.gradient))}
        if snapshot:
            writes |= {(i, "noise"): x for i, x in enumerate(self.noises_of(self.snapshot))}
            writes |= {(i, "path"): x for i, x in enumerate(self.paths_of(self.snapshot))}
        for i, blocks in enumerate(self.blocks if inputs else ()):
            writes[i, "path gradient"] = self.path_gradients[i]
            writes |= {(i, "block", b): x for b, x in enumerate(blocks)}
        binding = self.bind_to(steering, writes, horizons, adjoint=gradient or inputs)
        if steering is self.prior:
            self._prior_bindings[key] = binding
        return binding

    def _etas(self, position: Array) -> list[Array]:
        return split(position[self.parameters :], [stack.noise_shape for stack in self.stacks])

    def _loops(self, steering: Steering, i: int) -> tuple[Recursion | Live, Array]:
        """A stack's loops for some gains, and the array that they take as the given path."""
        feedback, zeros = self.stacks[i].feedback, steering.zeros.get(i, frozenset())
        if i not in steering.couplings:
            return feedback.variant(steering.form, zeros), self.given[i]
        live = feedback.live(steering.form, zeros)
        # A coupling writes only its own places, and counts on zeros in the others.
        places = i, steering.couplings[i].places.tobytes()
        if places not in self._rooms:
            self._rooms[places] = tiled(np.zeros((len(self.given[i]), live.room)), Access.TILES)
        return live, self._rooms[places]

    def bind_to(
        self, steering: Steering, writes: Arrays, horizons: Horizons = None, adjoint: bool = False
    ) -> Binding:
        """An evaluation at `position` of just these outputs.

        PyTensor may fuse one with a gradient, so the `adjoint` has to be switched off apart.
        """
        reads: dict[Any, Any] = {("value", k): x for k, x in self.named(self.theta).items()}
        reads |= {("value", name): x for name, x in self.fixed.items()}
        reads |= {"power": self.power} | {("dial", i): row for i, row in enumerate(steering.dials)}
        stacks = zip(self.stacks, steering.gains, self._etas(self.position), strict=True)
        for i, ((feedback, *_), gains, eta) in enumerate(stacks):
            loops, given = self._loops(steering, i)
            forward, backward = loops.programs
            backward = backward if adjoint else idle()
            reads[i, "programs"] = np.array([forward.address, backward.address])
            reads[i, "segments"] = feedback.segments(horizons[i] if horizons else None)
            reads[i, "noise"] = eta
            reads[i, "gains"] = np.zeros(0) if gains is None else gains.ravel()
            reads[i, "given"] = given.ravel()
        binding = self.function.bind(reads, writes)
        gradient = self.gradient[: self.parameters if adjoint else 0]
        for i, coupling in steering.couplings.items():
            binding = coupling.around(binding, self.theta, reads[i, "given"], gradient)
        if steering.pinch:
            binding = steering.pinch.around(binding, self.theta, gradient, self.snapshot[ENERGY:])
        return binding

    @property
    def can_straighten(self) -> bool:
        """Whether some stack has a drift that a straight form can replace."""
        return any(stack.feedback.can_straighten for stack in self.stacks)

    @property
    def has_dials(self) -> bool:
        """Whether any parameter acts on the gains."""
        return len(self.layout.dials) + len(self.layout.local_moves) > 0

    @cached_property
    def work(self) -> int:
        """The operations in one pass along the paths: a measure of cost that needs no clock."""
        sizes = (max(len(ordered(step.values())) for step in r.steps) for r in self.recursions)
        return sum(r.rows * size for r, size in zip(self.recursions, sizes, strict=True))

    def energy(self, binding: Binding) -> float:
        """Evaluate at `position`. A failure, or an energy that is not finite, gives infinity."""
        energy = self.snapshot.item(ENERGY) if binding() else math.inf
        return energy if math.isfinite(energy) else math.inf

    @cached_property
    def at_given(self) -> Binding:
        """An evaluation that takes each path with noise from `given`, and writes the inputs."""
        horizons = [0 if recursion.noises else None for recursion in self.recursions]
        return self.bind(self.prior, inputs=True, horizons=horizons)

    @cached_property
    def at_prior(self) -> Binding:
        """An evaluation that takes the position's noise as the model's own, for a snapshot."""
        return self.bind(self.prior, snapshot=True)

    def along(self, snapshot: Array, i: int, loop: Program, width: int, *extra: Array) -> Array:
        """The rows that a loop writes from a stack's path, xi and blocks, and any extra buffers."""
        self.theta[:] = self.theta_of(snapshot)
        for given, path in zip(self.given, self.paths_of(snapshot), strict=True):
            given[:] = path
        self.at_given()
        path, xi = self.paths_of(snapshot)[i], self.noises_of(snapshot)[i]
        result = np.empty((len(path), width))
        run(loop.address, self.recursions[i].segments, [path, xi, *self.blocks[i], *extra, result])
        return result

    def position_of(self, snapshot: Array, steering: Steering) -> Array:
        """The position at which these gains give the snapshot's path."""
        snapshot = snapshot.copy()  # It may be the one that an evaluation overwrites.
        theta, (centre, radius, _) = self.theta_of(snapshot), steering.dials
        dials = radius * np.tanh((theta[self.layout.dials] - centre) / radius)
        noises = self.noises_of(snapshot)
        for i, ((feedback, *_), gains) in enumerate(zip(self.stacks, steering.gains, strict=True)):
            if gains is not None:
                loops, given = self._loops(steering, i)
                loop = loops.inverse if isinstance(loops, Live) else feedback.inverse(steering.form)
                if coupling := steering.couplings.get(i):
                    coupling.apply(theta, given)
                extra = [gains, given, *[dials] * bool(feedback.dials)]
                noises[i] = self.along(snapshot, i, loop, feedback.recursion.noises, *extra)
        theta = steering.pinch.undone(theta) if steering.pinch else theta
        return np.concatenate([theta, *(noise.ravel() for noise in noises)])
