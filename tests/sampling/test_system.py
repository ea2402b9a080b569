"""Real signals and memory caps, each in a forked process that inherits the compiled model."""

import ctypes
import multiprocessing
import os
import resource
import signal
import time
from contextlib import contextmanager, suppress

import numba
import numpy as np
import psutil
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_pathspace as ps
from pymc_pathspace.graph.native import NativeFunction, raise_interrupt
from pymc_pathspace.numerics.binding import invoke
from tests.moments import run

FORK = multiprocessing.get_context("fork")
#: Seconds. An answer takes a fraction of one, and an ignored Ctrl-C takes minutes.
PATIENCE = 10


def observed_end(n):
    with pm.Model() as model:
        x = ps.BrownianMotion().prior("x", ps.Grid(0, 1, n))
        pm.Normal("y", x[-1], 1.0, observed=pm.Data("seen", 1.0))
    return model


@pytest.fixture(scope="module")
def model():
    run(model := observed_end(16), draws=2, tune=2)
    return model


@contextmanager
def forked(function):
    """Yields the id of the function's own process group, and a call that waits for its outcome."""
    receiver, sender = FORK.Pipe(duplex=False)

    def child():
        os.setpgrp()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            sender.send(function())
        except (Exception, KeyboardInterrupt) as error:
            sender.send(error)

    def outcome():
        assert receiver.poll(PATIENCE), "the call did not return"
        return receiver.recv()

    (process := FORK.Process(target=child)).start()
    try:
        yield process.pid, outcome
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def interrupted(model, tune, **options):
    """The draws of a long run, or its exception, after Ctrl-C as a terminal sends it."""
    reached = FORK.Event()

    class Announcing(ps.PathHMC):
        def setup_chain(self, *args):
            super().setup_chain(*args)
            if tune:
                reached.set()

        def stop_tuning(self):
            super().stop_tuning()
            reached.set()

    def sample():
        step = Announcing(iterations=1000, model=model)
        return run(model, step, 300_000, tune=tune, mp_ctx="fork", **options).posterior["x"].values

    with forked(sample) as (group, outcome):
        assert reached.wait(60)
        time.sleep(0.5)
        os.killpg(group, signal.SIGINT)
        return outcome()


@pytest.mark.parametrize("options", [{}, {"callback": lambda **_: None}], ids=["plain", "callback"])
@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_returns_the_draws_so_far(model, cores, options):
    draws = interrupted(model, tune=0, cores=cores, **options)
    assert isinstance(draws, np.ndarray), draws
    assert 0 < draws.shape[1] < 300_000
    assert np.isfinite(draws).all() and draws[..., -1].all(), "a row was never written"


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_in_tuning_ends_the_call(model, cores):
    error = interrupted(model, tune=300_000, cores=cores)
    assert isinstance(error, KeyboardInterrupt) or "Not enough samples" in str(error)


def test_ctrl_c_on_the_way_into_a_black_box_is_kept():
    x = pt.dscalar()
    function = NativeFunction({"x": x}, {"y": x}, mode="FAST_COMPILE")
    binding = function.bind({"x": np.ones(())}, {})
    interrupt = ctypes.cast(ctypes.pythonapi.PyErr_SetInterruptEx, ctypes.c_void_p).value

    @numba.njit("int64(int64, int64, int64)")
    def kernel(interrupt, address, table):
        invoke(interrupt, (2,))  # SIGINT
        return invoke(address, (table,))

    def call():
        first, held = kernel(interrupt, binding.address, binding.table_address), binding()
        with pytest.raises(KeyboardInterrupt):
            raise_interrupt()
        return first, held, binding()

    with forked(call) as (_, outcome):
        assert outcome() == (0, False, True)


@pytest.mark.parametrize("cores", [1, 2])
def test_a_trace_past_a_memory_cap_is_refused(cores):
    def capped():
        cap = psutil.Process().memory_info().vms + 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        run(observed_end(100_000), draws=1000, cores=cores)

    with forked(capped) as (_, outcome):
        error = outcome()
    assert isinstance(error, MemoryError)
    assert "1.6 GB" in str(error) and "var_names" in str(error)


def test_a_path_whose_working_arrays_pass_a_memory_cap_is_refused():
    def capped():
        model = observed_end(3_000_000)
        cap = psutil.Process().memory_info().vms + 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        ps.PathHMC(model=model)

    with forked(capped) as (_, outcome):
        error = outcome()
    assert isinstance(error, MemoryError)
    assert "3,000,001 nodes" in str(error) and "coarser grid" in str(error)
