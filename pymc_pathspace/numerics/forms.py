"""The forms in which gains can act on a step. They agree to first order; see `feedback`."""

from enum import Enum


class Form(Enum):
    """How the gains act."""

    PRIOR = "There are none: xi is eta."
    FIXED = "As the smoother writes them: by rows, without dials."
    NOISE = "With dials, and the pull in units of noise."
    STATE = """The pull is divided by the noise level, so that it still lands on precise data
        when that level changes."""
    STRAIGHT = """The pull replaces the drift of the components that have noise, which then enters
        only the weight. Those are linear in eta, and no step waits for their drift. Its xi
        gives the path back only to round-off."""
    STRAIGHT_EXACT = "The same map through the true step, for dynamics that magnify round-off."
    GUIDED = "As STATE, with terms that are not linear in it; see `guide`."
    GUIDED_FINELY = "The same with twice the terms, for narrow barriers."
    GUIDED_LIGHTLY = "The same with half the terms, for moves with kicks between frequent data."
    GUIDED_ROUGHLY = "As GUIDED_LIGHTLY, by the step's shortcut. Its xi is as STRAIGHT's."
    LIVE = "They are worked out in each evaluation; see `live`."
    LIVE_ROUGHLY = "As LIVE, by the step's shortcut. Its xi is as STRAIGHT's."

    @property
    def degree(self) -> int:
        """That of the polynomial in a guided form's pull, and 0 for the others."""
        return 3 if self.light else {Form.GUIDED: 7, Form.GUIDED_FINELY: 15}.get(self, 0)

    @property
    def light(self) -> bool:
        """Whether it is a guide for moves with kicks."""
        return self in (Form.GUIDED_LIGHTLY, Form.GUIDED_ROUGHLY)

    @property
    def live(self) -> bool:
        """Whether the gains are worked out in each evaluation."""
        return self in (Form.LIVE, Form.LIVE_ROUGHLY)

    @property
    def straight(self) -> bool:
        """Whether the pull replaces the drift."""
        return self in (Form.STRAIGHT, Form.STRAIGHT_EXACT)
