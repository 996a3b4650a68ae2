import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropcube.cube.building.median import middle_pair


@pytest.mark.filterwarnings("ignore:All-NaN")
@given(st.integers(1, 40), st.floats(0, 1), st.sampled_from(["uint16", "float32"]))
def test_the_sorting_network_gives_numpys_median(depth, missing, dtype):
    random = np.random.default_rng(depth)
    stack = random.integers(1, 65536, (depth, 8, 16)).astype(dtype)
    stack[random.random(stack.shape) < missing] = 0
    lower, upper, count = middle_pair(list(stack.copy()))
    median = np.where(count, (lower.astype(float) + upper) / 2, np.nan)
    np.testing.assert_allclose(median, np.nanmedian(np.where(stack, stack, np.nan), 0))
    np.testing.assert_array_equal(count, (stack > 0).sum(0))
