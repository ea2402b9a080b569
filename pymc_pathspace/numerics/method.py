"""The choices that make one step method differ from another."""

from typing import NamedTuple


class Method(NamedTuple):
    """What the user chose. An angle or a number of iterations that is None is tuned."""

    kicks: bool
    trajectories: bool
    fitted: bool
    acceptance: float
    angle: float | None = None
    iterations: int | None = None
    #: Whether a guide may serve as the reference, and kicks be left out if it is close enough.
    gliding: bool = False
