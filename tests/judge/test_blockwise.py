import numpy as np
import pytest

from opdiff.core.remembered_runs import MOST_IN_MEMORY, MOST_RUNS, RememberedRuns, Run
from opdiff.judge.blockwise import LARGE
from opdiff.judge.distance import budgets_used, gap


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "int64"])
@pytest.mark.parametrize("seed", range(2))
def test_blocks_give_what_the_whole_tensor_does(dtype, seed):
    rng = np.random.default_rng(seed)
    right, got = (rng.normal(0, 9, (3, LARGE // 3 + 7)).astype(dtype) for _ in range(2))
    allowed = rng.random(right.shape, np.float32)
    allowed.flat[rng.integers(right.size, size=3)] = 0, 0, np.inf
    if dtype != "int64":
        got.flat[rng.integers(right.size, size=2)] = np.nan, np.inf
    for function, arguments in ((gap, (right, got)), (budgets_used, (right, got, allowed))):
        np.testing.assert_array_equal(function(*arguments), function.__wrapped__(*arguments), strict=True)


def test_a_large_run_is_read_back_and_its_file_goes_when_it_is_forgotten():
    runs, x = RememberedRuns(), np.arange(MOST_IN_MEMORY // 8, dtype=np.float32)
    runs.add(Run({"x": x}, {"y": -x}, {"t": x + 1}))
    known = runs.on({"x": x.copy()})
    assert np.array_equal(known.outputs["y"], -x) and np.array_equal(known.kept["t"], x + 1)
    assert known.kept.path.exists() and runs.on({"x": -x}) is None
    for at in range(MOST_RUNS):
        runs.add(Run({"x": x[: at + 2]}, {}, {}))
    assert not known.kept.path.exists()
