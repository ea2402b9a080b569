"""The references beyond a Gaussian at one mode: each is an exact change of variables."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_pathspace as ps
from benchmarks.problems import PROBLEMS
from benchmarks.untuned import coupled
from pymc_pathspace.numerics.fitting.search import Search
from pymc_pathspace.numerics.fitting.smoother import Mode
from pymc_pathspace.numerics.fitting.steering import steer, straight_form
from pymc_pathspace.numerics.forms import Form
from pymc_pathspace.numerics.frame import Frame
from pymc_pathspace.numerics.kernel import Kernel
from pymc_pathspace.numerics.moves import Move
from pymc_pathspace.numerics.target import ENERGY, LOG_DENSITY, Reference
from tests.moments import assert_moments, run, weighted_moments


def two_wells():
    grid = ps.Grid(0, 2, 20)
    with pm.Model() as model:
        s = pm.LogNormal("s", 0, 0.3)
        well = ps.Diffusion(
            lambda x, t: [2 * x[0] * (1 - x[0] ** 2), x[0] - x[1] ** 3], [[s, 0], [0.3, 1]], [1, 0]
        )
        pm.Normal("y", well.prior("x", grid)[-1], 0.3, observed=[-1.0, 0.0])
    return model


def linked_wells(**options):
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0, 0.3), pm.LogNormal("s", 0, 0.3, shape=2)
        wells = ps.Diffusion(lambda x, t: a * x * (1 - x**2) + x[::-1] / 2, s, [1, 0], **options)
        x = wells.prior("x", ps.Grid(0, 1, 20))
        pm.Normal("y", x[10::10].sum(axis=1), 0.3, observed=[0.5, -1.0])
    return model


def averaged_well():
    with pm.Model() as model:
        well = ps.Diffusion(lambda x, t: x - x**3, pm.LogNormal("s", 0, 0.3), 1.0)
        x = well.prior("x", ps.Grid(0, 2, 20))
        pm.Normal("y", x[1:].reshape((2, 10)).mean(axis=1), 0.1, observed=[0.5, -1.0])
    return model


def pinned_well():
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0, 0.3), pm.LogNormal("s", 0, 0.3)
        well = ps.Diffusion(lambda x, t: a * x * (1 - x**2), s, 1.0)
        x = well.prior("x", ps.Grid(0, 3, 30), through=([1.0, 2.0], [0.2, -1.0]))
        pm.Normal("y", x[-1], 0.3, observed=-0.5)
    return model


def driven_well():
    grid = ps.Grid(0, 2, 20)
    with pm.Model() as model:
        v = ps.OrnsteinUhlenbeck(1.0, pm.LogNormal("s", 0, 0.3), start=0.0).prior("v", grid)
        well = ps.Diffusion(lambda x, t: x - x**3 + pm.math.sin(grid.at(v, t)), 0.7, 1.0)
        pm.Normal("y", well.prior("x", grid)[10::10], 0.3, observed=[0.0, -1.0])
    return model


def seen_at_the_start():
    grid = ps.Grid.from_times([1.0, 1.0], substeps=3, start=0, groups=range(2))
    with pm.Model() as model:
        x = ps.BrownianMotion(pm.HalfNormal("s"), pm.Normal.dist()).prior("x", grid)
        noise, offset = pm.HalfNormal("noise", shape=(2, 1)), pm.Normal("offset")
        pm.Normal(
            "y",
            pm.HalfNormal("factor") * x + offset,
            noise,
            observed=np.linspace(0, 1, 8).reshape(2, 4),
        )
    return model


def subjects(process):
    grid = ps.Grid.from_times(np.full(5, 0.5), substeps=20, start=0, groups=range(5))
    with pm.Model() as model:
        a, s = pm.LogNormal("a", 0, 0.3, shape=5), pm.LogNormal("s", 0, 0.3, shape=5)
        x = process(a, s, pm.Normal("shared", 0, 0.3)).prior("x", grid)
        pm.Normal("y", x[:, -1], 0.1, observed=np.linspace(0, 1, 5))
    return model


def own_wells(**options):
    def process(a, s, b):
        return ps.Diffusion(lambda x, t: b + a * x * (1 - x**2), s, 1.0, **options)

    return subjects(process)


def own_rates():
    return subjects(lambda a, s, b: ps.OrnsteinUhlenbeck(a, s, mean=b))


def started(model):
    step = ps.PathHMC(model=model)
    step.setup_chain(np.random.default_rng(0), 0, 10)
    return step, step.start(model.initial_point())


@pytest.mark.parametrize(
    ("build", "kind", "form"),
    [
        (lambda: PROBLEMS["bridge"].build(32), "guided", Form.GUIDED),
        (lambda: PROBLEMS["unknown_noise"].build(400), "guided", Form.GUIDED),
        (lambda: PROBLEMS["state_noise"].build(400), "lightly_guided", Form.GUIDED_LIGHTLY),
        (two_wells, "brownian", Form.STRAIGHT),
        (own_wells, "lightly_guided", Form.GUIDED_ROUGHLY),
        (own_wells, "brownian", Form.STRAIGHT),
        (pinned_well, "lightly_guided", Form.GUIDED_ROUGHLY),
        (pinned_well, "guided", Form.GUIDED),
        (driven_well, "brownian", Form.STRAIGHT),
        (driven_well, "lightly_guided", Form.GUIDED_ROUGHLY),
        (linked_wells, "lightly_guided", Form.GUIDED_ROUGHLY),
        (lambda: linked_wells(scheme="euler"), "lightly_guided", Form.GUIDED_LIGHTLY),
        (averaged_well, "lightly_guided", Form.GUIDED_ROUGHLY),
        (averaged_well, "brownian", Form.STRAIGHT),
        (own_rates, "lightly_guided", Form.GUIDED_LIGHTLY),
        (lambda: own_wells(scheme="euler"), "brownian", Form.STRAIGHT),
        (lambda: PROBLEMS["state_noise"].build(400), "live", Form.LIVE),
        (two_wells, "live", Form.LIVE_ROUGHLY),
        (pinned_well, "live", Form.LIVE_ROUGHLY),
        (driven_well, "live", Form.LIVE_ROUGHLY),
        (averaged_well, "live", Form.LIVE_ROUGHLY),
        (own_rates, "live", Form.LIVE),
        (seen_at_the_start, "live", Form.LIVE),
        (own_wells, "live", Form.LIVE_ROUGHLY),
    ],
)
def test_the_energy_its_gradient_and_the_inverse_are_those_of_the_map(build, kind, form):
    model, rng = build(), np.random.default_rng(1)
    step, chain = started(model)
    target, widths = chain.target, chain.kernel.reference.frame.scale
    reference = getattr(chain._fitter, kind)([chain.snapshot.copy()] * 2, widths)
    skews = np.full(target.parameters, -0.3)
    reference = reference._replace(frame=reference.frame._replace(skews=skews))
    assert reference.steering.form is form
    kernel, w = Kernel(target, reference, gradient=True), rng.normal(size=target.size)

    def point(w):
        assert kernel.move_to(w)
        return step.posterior.values(target, kernel.state.snapshot)

    def values(w):
        parts = [part.ravel() for part in point(w).values()]
        return np.concatenate([*parts, [kernel.state.snapshot[ENERGY] - 0.5 * w @ w]])

    slopes = np.array([values(w + 1e-6 * e) - values(w - 1e-6 * e) for e in np.eye(len(w))]) / 2e-6
    logp = model.compile_logp(mode="FAST_COMPILE")({k: x.copy() for k, x in point(w).items()})
    snapshot, constant = kernel.state.snapshot.copy(), 0.5 * np.log(2 * np.pi)
    claimed = reference.log_determinant - snapshot[ENERGY] - (len(w) - len(skews)) * constant
    assert snapshot[LOG_DENSITY] == pytest.approx(logp, abs=1e-8)
    assert claimed == pytest.approx(logp + np.linalg.slogdet(slopes[:, :-1])[1], abs=1e-4)
    np.testing.assert_allclose(kernel.state.force, slopes[:, -1], rtol=1e-4, atol=1e-4)
    assert kernel.move_to(0 * w) and kernel.resume(snapshot)
    np.testing.assert_allclose(kernel.state.w, w, atol=1e-6)


@pytest.mark.parametrize("build", [two_wells, driven_well, averaged_well, pinned_well, own_wells])
def test_a_shortcut_keeps_the_gaussian_that_was_fitted(build):
    chain = started(build())[1]
    target, smoother = chain.target, chain._fitter.smoother
    mode = smoother.fit(target.theta_of(chain.snapshot), chain.snapshot.copy())
    form = Form.NOISE if build is pinned_well else Form.STRAIGHT
    assert target.stacks[0].feedback.takes_shortcuts(form)

    def root(steering):
        binding, paths = target.bind(steering, snapshot=True), []
        for eta in 1e-6 * np.eye(target.size - target.parameters + 1)[:, 1:]:
            target.position[:] = [*target.theta_of(mode.snapshot), *eta]
            assert binding()
            paths.append(target.paths_of(target.snapshot)[0].flatten())
        np.testing.assert_allclose(paths[0], target.paths_of(mode.snapshot)[0].ravel(), atol=1e-9)
        return (paths[1:] - paths[0]) / 1e-6

    true, rough = root(mode.steering), root(steer(target, mode, form))
    np.testing.assert_allclose(rough.T @ rough, true.T @ true, atol=1e-5)


def driftless_wells():
    chain = started(coupled(np.random.default_rng(12), n=500).model())[1]
    reference = chain._fitter.brownian([chain.snapshot.copy()], chain.kernel.reference.frame.scale)
    kernel = Kernel(chain.target, reference, gradient=True)
    assert kernel.resume(chain.snapshot)
    chain.use(kernel)
    return chain


def test_coupled_wells_are_guided_but_a_chaotic_path_is_not():
    wells = coupled(np.random.default_rng(12), n=500).model()
    assert started(wells)[1].progress.kind == "guided"
    assert started(PROBLEMS["lorenz_white"].build())[1].progress.kind == "fitted"


def test_a_loop_that_skips_zero_gains_gives_the_same_states_and_forces():
    chain = driftless_wells()
    steering, frame = chain.kernel.reference
    full = Kernel(chain.target, Reference(steering._replace(zeros={}), frame), gradient=True)
    assert len(steering.zeros[0]) > 20 and steering.form is Form.STRAIGHT
    assert full.move_to(chain.kernel.state.w)
    for own, other in zip(chain.kernel.state, full.state, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-8)


def test_a_straight_vector_path_is_the_one_that_its_noise_gives():
    chain = driftless_wells()
    target, snapshot = chain.target, chain.snapshot.copy()
    target.position[:] = target.position_of(snapshot, target.prior)
    target.at_prior()
    np.testing.assert_allclose(
        target.paths_of(target.snapshot), target.paths_of(snapshot), atol=1e-9
    )
    lorenz = started(PROBLEMS["lorenz_white"].build())[1]
    mode = Mode(lorenz.snapshot.copy(), lorenz.target.prior)
    assert straight_form(lorenz.target, mode) is Form.STRAIGHT_EXACT


@pytest.mark.parametrize("sigma", [1e-4, 1e-9])
def test_a_diffusion_with_almost_no_noise_has_the_posterior_of_its_ode(sigma):
    grid, y = ps.Grid(0, 2, 100), np.array([0.9, 0.3, 0.5, 0.1])
    with pm.Model() as model:
        a = pm.Normal("a", 1, 0.4)
        x = ps.Diffusion(lambda x, t: -a * pm.math.sin(x), sigma, 1.5).prior("x", grid)
        pm.Normal("y", x[25::25], 0.2, observed=y)
    rates = np.linspace(-1, 4, 1001)
    paths = 2 * np.arctan(np.tan(0.75) * np.exp(-np.outer(rates, grid.times[25::25])))
    weights = stats.norm.pdf(rates, 1, 0.4) * stats.norm.pdf(y, paths, 0.2).prod(axis=1)
    idata = run(model)
    assert_moments(idata.posterior["a"], *weighted_moments(rates, weights))
    assert idata.sample_stats["n_steps"].mean() < 20


def test_a_refit_that_is_far_steeper_is_not_adopted():
    _, chain = started(two_wells())
    old = chain.kernel.reference
    for factor, adopted in [(1e3, False), (1.1, True)]:
        frame = old.frame._replace(scale=factor * old.frame.scale)
        chain._adopt(Reference(old.steering, frame))
        assert (chain.kernel.reference.frame is frame) == adopted


def test_a_crossing_needs_few_evaluations_unless_the_user_fixes_the_tuning():
    model = PROBLEMS["crossing"].build()
    assert run(model, draws=100).sample_stats["n_steps"].mean() < 3
    chosen = ps.PathHMC(target_accept=0.8, model=model)
    assert run(model, chosen, draws=20).sample_stats["n_steps"].mean() > 10


def test_a_rarely_seen_double_well_with_unknown_depth_matches_a_filter_on_a_lattice():
    h, every, y = 0.05, 200, np.array([-1.1, -0.7, 1.2, 0.1, 0.9])
    with pm.Model() as model:
        a = pm.LogNormal("a", 0.5, 0.3)
        well = ps.Diffusion(lambda x, t: a * x * (1 - x**2), 0.7, 1.0, scheme="euler")
        x = well.prior("x", ps.Grid(0, h * every * len(y), every * len(y)))
        pm.Normal("y", x[every::every], 0.3, observed=y)
    states, depths, evidence = np.linspace(-3, 3, 151), np.exp(np.linspace(-1, 2, 41)), []
    for depth in depths:
        means = states + h * depth * states * (1 - states**2)
        moves = stats.norm.pdf(states, means[:, None], 0.7 * h**0.5) * 0.04
        moves, law = np.linalg.matrix_power(moves, every), np.isclose(states, 1.0)
        for seen in y:
            law = (law @ moves) * stats.norm.pdf(seen, states, 0.3)
        evidence.append(law.sum())
    weights = evidence * stats.norm.pdf(np.log(depths), 0.5, 0.3)
    step = ps.PathHMC(model=model)
    assert_moments(run(model, step).posterior["a"], *weighted_moments(depths, weights))
    assert step.progress.kind == "guided"


def test_hmc_on_a_light_guide_matches_a_filter_on_a_lattice():
    h, states, rng = 0.05, np.linspace(-2.4, 2.4, 121), np.random.default_rng(0)
    y = np.sign(np.sin(np.arange(150) / 5)) + 0.4 * rng.standard_t(4, 150)
    with pm.Model() as model:
        a = pm.LogNormal("a", 0.5, 0.3)
        well = ps.Diffusion(lambda x, t: a * x * (1 - x**2), 0.8, 1.0, scheme="euler")
        x = well.prior("x", ps.Grid(0, h * 10 * len(y), 10 * len(y)))
        pm.StudentT("y", nu=4, mu=x[10::10], sigma=0.4, observed=y)
    depths, evidence = np.exp(np.linspace(-1, 1.6, 53)), []
    for depth in depths:
        means = states + h * depth * states * (1 - states**2)
        moves = stats.norm.pdf(states, means[:, None], 0.8 * h**0.5) * 0.04
        moves, law = np.linalg.matrix_power(moves, 10), np.isclose(states, 1.0)
        for fit in stats.t.pdf(y[:, None], 4, states, 0.4):
            law = (law @ moves) * fit
        evidence.append(law.sum())
    weights = evidence * stats.norm.pdf(np.log(depths), 0.5, 0.3)
    step = ps.PathHMC(model=model)
    assert_moments(run(model, step).posterior["a"], *weighted_moments(depths, weights))
    assert step.progress.reference.steering.form is Form.GUIDED_LIGHTLY
    assert step.progress.rates is None


def test_a_guide_for_two_coupled_wells_matches_a_filter_on_a_lattice():
    h, states, rng = 0.05, np.linspace(-2.4, 2.4, 49), np.random.default_rng(0)
    y = np.sign(np.sin(np.arange(20) / 2))[:, None] + rng.normal(0, 0.3, (20, 2))
    grid = ps.Grid(0, h * 20 * len(y), 20 * len(y))
    with pm.Model() as model:
        a = pm.LogNormal("a", 0.5, 0.3)
        wells = ps.Diffusion(
            lambda x, t: a * x * (1 - x**2) + pm.math.stack([0, x[0]]), 0.8, [1, 1], scheme="euler"
        )
        pm.Normal("y", wells.prior("x", grid)[20::20], 0.3, observed=y)
    depths, evidence = np.exp(np.linspace(-1, 1.6, 27)), []
    for depth in depths:
        means, start = states + h * depth * states * (1 - states**2), np.isclose(states, 1.0)
        first = stats.norm.pdf(states, means[:, None], 0.8 * h**0.5) * 0.1
        second = stats.norm.pdf(states, np.add.outer(h * states, means)[..., None], 0.8 * h**0.5)
        law = np.outer(start, start)
        for seen in y:
            for _ in range(20):
                law = first.T @ np.einsum("ij,ijk->ik", law, second) * 0.1
            law *= np.outer(*stats.norm.pdf(seen[:, None], states, 0.3))
        evidence.append(law.sum())
    weights = evidence * stats.norm.pdf(np.log(depths), 0.5, 0.3)
    step = ps.PathHMC(model=model)
    result = run(model, step)
    assert_moments(result.posterior["a"], *weighted_moments(depths, weights))
    assert step.progress.kind == "guided" and result.sample_stats["n_steps"].mean() < 20


def test_independent_proposals_alone_sample_a_law_that_is_wider_than_their_frame():
    with pm.Model() as model:
        pm.StudentT("t", nu=12, mu=1.0, shape=2)
        pm.Normal("y", ps.BrownianMotion().prior("x", ps.Grid(0, 1, 4))[-1], 1.0, observed=1.0)
    target, rng = started(model)[1].target, np.random.default_rng(0)
    frame = Frame.of(np.full(target.size, 0.2), np.full(2, 0.9))
    kernel, draws = Kernel(target, Reference(target.prior, frame), gradient=True), []
    assert kernel.move_to(np.zeros(target.size))
    for _ in range(20_000):
        kernel.advance(rng, Move(0.0, 0.0, True, independent=1.0), 5)
        snapshot = kernel.state.snapshot
        draws.append([*target.theta_of(snapshot), target.paths_of(snapshot)[0][-1, 0]])
    assert_moments([draws], [1, 1, 0.5], np.sqrt([1.2, 1.2, 0.5]))


def test_chains_share_their_start_and_then_mostly_do_without_gradients(monkeypatch):
    searches, widely = [], Search.widely
    monkeypatch.setattr(Search, "widely", lambda *given: searches.append(1) or widely(*given))
    model = PROBLEMS["lorenz_white"].build(400)
    step = ps.PathHMC(model=model)
    idata = run(model, step, draws=200, chains=3)
    assert len(searches) == 1
    assert step.progress.rates is not None
    assert len(np.unique(idata.posterior["x"][:, 0, -1, 0])) == 3


def test_the_logarithm_of_a_scale_gets_a_skewed_reference():
    with pm.Model() as model:
        pm.Exponential("scale", 1.0)
        step = ps.PathHMC()
    draws = np.log(run(model, step, draws=4000).posterior["scale"])
    assert step.progress.reference.frame.skews[0] < -0.15
    assert_moments(draws, special.digamma(1), np.pi / 6**0.5)


def test_a_long_bridge_between_deep_wells_matches_its_lattice_marginals():
    n, h = 600, 20 / 600
    with pm.Model() as model:
        well = ps.Diffusion(lambda x, t: 2 * x * (1 - x**2), 0.5, -1.0, end=1.0, scheme="euler")
        well.prior("x", ps.Grid(0, n * h, n))
    states = np.linspace(-2, 2, 161)
    moves = stats.norm.pdf(
        states, (states + h * 2 * states * (1 - states**2))[:, None], 0.5 * h**0.5
    )
    draws = run(model).posterior["x"]
    for k in (60, 150, 300):
        before, after = (np.linalg.matrix_power(0.025 * moves, steps) for steps in (k, n - k))
        assert_moments(draws[..., k], *weighted_moments(states, before[40] * after[:, 120]))


@pytest.mark.parametrize("known", [True, False])
def test_a_mode_that_the_data_cut_off_is_reported_even_by_one_chain(known):
    with pm.Model() as model:
        sigma = 0.5 if known else pm.LogNormal("s", -0.7, 0.2)
        well = ps.Diffusion(lambda x, t: 2 * x * (1 - x**2), sigma, 0.1)
        x = well.prior("x", ps.Grid(0, 4, 200))
        pm.Normal("y", x[50::50] ** 2, 0.1, observed=[1, 1.2, 0.8, 1])
    idata = run(model, draws=200, chains=1)
    assert [finding.kind for finding in ps.check(idata)] == ["modes"]
    with pytest.raises(ValueError, match="sample_tempered"):
        ps.log_evidence(idata, model)


@pytest.mark.parametrize("seed", range(3))
def test_two_wells_that_are_seen_through_their_sum_report_both_modes(seed):
    with pm.Model() as model:
        wells = ps.Diffusion(lambda x, t: 3 * x * (1 - x**2), 0.6, pm.Normal.dist([0, 0], 0.7))
        x = wells.prior("x", ps.Grid(0, 4, 160))
        pm.Normal("y", x[40::40].sum(axis=1), 0.3, observed=[0.1, 0, -0.2, 0.1])
    assert run(model, draws=10, random_seed=seed).sample_stats["n_modes"].max() > 1


def test_data_draw_the_path_into_a_well_that_the_prior_seldom_visits():
    n, h, states = 200, 0.02, np.linspace(-2, 2, 161)
    with pm.Model() as model:
        well = ps.Diffusion(lambda x, t: 2 * x * (1 - x**2), 0.42, 1.0, scheme="euler")
        pm.Normal("y", well.prior("x", ps.Grid(0, n * h, n))[-1], 0.45, observed=-1.0)
    means = states + h * 2 * states * (1 - states**2)
    moves = 0.025 * stats.norm.pdf(states, means[:, None], 0.42 * h**0.5)
    weights = np.linalg.matrix_power(moves, n)[120] * stats.norm.pdf(-1, states, 0.45)
    assert 0.1 < weights[states < 0].sum() / weights.sum() < 0.9
    assert_moments(run(model).posterior["x"][..., -1], *weighted_moments(states, weights))
