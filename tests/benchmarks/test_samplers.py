"""The peers' chains, the cap, and the choice of peers."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.__main__ import parse_arguments
from benchmarks.lineup import LEADERS, Lineup
from benchmarks.measure import largest_error, score
from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS
from benchmarks.samplers import SAMPLERS, chains
from benchmarks.suites import CASES


class Metronome:
    """A kernel with a clock of its own, on which a draw takes two evaluations and a second."""

    length = chains.Length(tune=100, draws=200)
    now = 0.0

    def start(self, seed):
        return seed

    def tune(self, state):
        self.now += chains.BLOCK
        return state, np.full(chains.BLOCK, 2)

    def draw(self, state):
        return *self.tune(state), {"x": np.full(chains.BLOCK, state)}


def run_metronome(monkeypatch, cap):
    kernel = Metronome()
    monkeypatch.setattr(chains, "time", SimpleNamespace(process_time=lambda: kernel.now))
    ((_, run),) = chains.kernel_runs("metronome", lambda: kernel, [1], cap)
    return run


@pytest.mark.parametrize(("cap", "kept"), [(np.inf, 200), (390, 100)])
def test_a_run_is_charged_for_its_share_of_the_tuning(monkeypatch, cap, kept):
    run = run_metronome(monkeypatch, cap)
    assert run.draws["x"].shape == (2, kept)
    assert run.draws["x"][0, 0] != run.draws["x"][1, 0]
    assert (run.evaluations, run.seconds, run.capped) == (4 * kept, 3 * kept, kept < 200)
    assert run.setup_seconds == 2 * chains.BLOCK


def test_the_cap_stops_the_tuning(monkeypatch):
    run = run_metronome(monkeypatch, 70)
    assert (run.draws, run.seconds, run.capped) == ({}, 80, True)


@pytest.mark.parametrize(
    ("lineup", "expected"),
    [
        (Lineup(), [("nutpie", form) for form in ("conditioned", "bridges", "centred")]),
        (Lineup(("mici", "kalman")), [("mici", "conditioned")]),
        (Lineup(("mici",), slow=True), [("mici", "conditioned"), ("mici", "brownian")]),
        (Lineup(("nutpie", "mici"), forms=("noise",)), [("nutpie", "noise")]),
        (Lineup((), best=True), []),
    ],
)
def test_a_peer_takes_the_chosen_forms_that_suit_it(lineup, expected):
    case = PEERS["observed_well"].join(PROBLEMS["observed_well"].case())
    assert lineup.entries(case) == expected


@pytest.mark.parametrize("name", LEADERS)
def test_every_leader_can_run(name):
    (case,) = CASES[name](parse_arguments([])[1])
    assert set(Lineup(tuple(SAMPLERS), best=True).entries(case)) == set(LEADERS[name])


@pytest.mark.parametrize("name", ["numpyro", "blackjax", "mgrad", "mici", "cuqipy"])
def test_an_optional_peer_finds_the_exact_moments(name):
    if not SAMPLERS[name].installed:
        pytest.skip("needs the extra `peers`")
    case = PEERS["bridge"].join(PROBLEMS["bridge"].case(64))
    error = partial(largest_error, PROBLEMS["bridge"].exact, horizon=1.0, bias=0.02)
    for label, run in SAMPLERS[name].run(case, "girsanov", [1], np.inf):
        assert run.draws["x"].dtype == np.float64
        assert score(replace(case, error=error), run).converged, label
