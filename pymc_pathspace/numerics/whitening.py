"""The inverse of a recursion: from a path to its noise and its density."""

from dataclasses import replace

from pymc_pathspace.numerics.recursion import (
    FIRST_BLOCK,
    NEXT,
    NOISE,
    STATE,
    Block,
    Recursion,
    Step,
)
from pymc_pathspace.numerics.symbolic.calculus import jacobian
from pymc_pathspace.numerics.symbolic.expression import (
    Slot,
    Value,
    apply,
    read,
    reads,
    total,
    values,
    with_buffer,
)
from pymc_pathspace.numerics.symbolic.loop import Access
from pymc_pathspace.numerics.transition import standardise, times


def whitening(recursion: Recursion, complete: bool = False) -> Recursion:
    """A noise-free recursion whose states are the noise of a path, given as one more block.

    Its log weight is the density of the path with respect to Lebesgue measure on the components
    that noise enters, pins included. Noise that the path does not determine is zero, unless
    `complete` is set: then this recursion has noise too, and that fills it in.
    """
    path = FIRST_BLOCK + len(recursion.blocks)
    noise = list(reads(NOISE, recursion.noises))

    def from_path(slot: Slot) -> Value | None:
        lags = {STATE: 1, NEXT: 0}
        return read(path, slot.column, lags[slot.buffer]) if slot.buffer in lags else None

    def invert(step: Step) -> Step:
        factor, standardised = standardise(step.gaussian, step.coordinates, recursion.noises)
        found = times(factor.basis.T, standardised)
        slopes = jacobian(step.coordinates, list(reads(NEXT, recursion.states)))
        stretch = total(apply("log", total(row)) for row in slopes)
        (weight,) = with_buffer([step.log_weight], NOISE, found)
        density = factor.log_density(standardised) + stretch + weight
        if complete:
            found = found + values(noise) - times(factor.basis.T, times(factor.basis, noise))
        return Step(tuple(found), density).substitute(from_path)

    return replace(
        recursion,
        states=recursion.noises,
        noises=recursion.noises * complete,
        steps=tuple(map(invert, recursion.steps)),
        blocks=(*recursion.blocks, Block(recursion.states, Access.ROW, constant=False)),
    )
