import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opdiff.engine import messages

LARGE = np.random.default_rng(0).random((messages.LARGE // 64, 32))


@pytest.mark.parametrize("value", [LARGE, LARGE.T, LARGE[::2], LARGE[:1], LARGE[:0]])
def test_arrays_arrive_whole_and_in_order(value):
    near, far = multiprocessing.Pipe()
    with near, far, ThreadPoolExecutor(1) as thread:
        thread.submit(messages.send, near, messages.packed([value, "between", -value]))
        first, between, second = messages.receive(far)
    assert np.array_equal(first, value) and between == "between" and np.array_equal(second, -value)


def test_a_sender_that_dies_within_an_array_ends_the_message():
    near, far = multiprocessing.Pipe()
    content, (buffer,) = messages.packed(LARGE)
    with near:
        messages.send(near, (content, [buffer[:100]]))
    with far, pytest.raises(EOFError):
        messages.receive(far)
