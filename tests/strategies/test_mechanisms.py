import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from strategies import FixedSizeSampler, Instructions, Randomness
from strategies.clipping import clip
from strategies.randomness import Purpose
from strategies.sampling import PoissonSampler
from strategies.weights import flatten, unflatten


@given(arrays(np.float64, st.integers(1, 8)), st.floats(1e-3, 1e3))
def test_nothing_passes_the_bound(update, bound):
    assert np.linalg.norm(clip(update, bound)) <= bound * (1 + 1e-12)


@pytest.mark.parametrize(
    ("update", "clipped"),
    [
        ([3, 4], [0.6, 0.8]),
        ([0.3, 0.4], [0.3, 0.4]),
        ([0, 0], [0, 0]),
        ([np.nan, 1], [0, 0]),
        ([np.inf, 1], [0, 0]),
        ([1e300, 1], [0, 0]),
    ],
)
def test_clipping_on_paper(update, clipped):
    np.testing.assert_allclose(clip(np.array(update, dtype=float), 1.0), clipped)


@pytest.mark.parametrize("seed", [0, None])
def test_noise_is_standard_normal(seed):
    draws = Randomness(seed).gaussian(200_000, Purpose.SERVER_NOISE, 1)
    assert stats.kstest(draws, "norm").statistic < 0.01
    assert draws.std() == pytest.approx(1, abs=0.015)


def test_seeded_draws_depend_on_seed_purpose_round_and_user_only():
    keys = [(0, 3, 1, 0), (1, 3, 1, 0), (0, 2, 1, 0), (0, 3, 2, 0), (0, 3, 1, 1)]
    first, again = (
        [Randomness(seed).gaussian(1, Purpose(why), *rest)[0] for seed, why, *rest in order]
        for order in (keys, keys[::-1])
    )
    assert first == again[::-1]
    assert len(set(first)) == len(keys)


def test_secure_draws_never_repeat():
    secure = Randomness(None)
    assert len({secure.gaussian(1, Purpose.USER_NOISE, 1)[0] for _ in range(5)}) == 5
    assert len({tuple(PoissonSampler(200, 0.5, secure).cohort(1)) for _ in range(5)}) == 5


@pytest.mark.parametrize(("fraction", "size"), [(0.29, 29), (0.001, 1), (1.0, 100)])
def test_fixed_size_cohorts(fraction, size):
    assert len(set(FixedSizeSampler(100, fraction, Randomness(0)).cohort(1))) == size


@pytest.mark.parametrize("seed", [0, None])
def test_poisson_cohort_sizes_are_binomial(seed):
    sampler = PoissonSampler(100, 0.3, Randomness(seed))
    sizes = [len(sampler.cohort(number)) for number in range(1, 4001)]
    assert np.mean(sizes) == pytest.approx(30, abs=0.5)
    assert np.var(sizes) == pytest.approx(100 * 0.3 * 0.7, rel=0.16)


def test_shapes_and_dtypes_survive_flattening():
    weights = [np.ones((2, 3), np.float32), np.array(2.0), np.arange(4, dtype=np.float16)]
    for back, original in zip(unflatten(flatten(weights), weights), weights, strict=True):
        np.testing.assert_array_equal(back, original, strict=True)


@pytest.mark.parametrize(
    "instructions", [Instructions(1, ()), Instructions(7, (0, 5), True, 0.1, 2.0, 3.0)]
)
def test_instructions_survive_flowers_config(instructions):
    assert Instructions.from_config(instructions.to_config()) == instructions
