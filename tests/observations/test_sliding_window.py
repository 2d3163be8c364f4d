import numpy as np
import pytest
from scipy import sparse

from kernelbandits.observations.sliding_window import SlidingWindow


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_window_retains_last_rows(convert):
    window, numbers = SlidingWindow(max_row_count=30), np.arange(200)
    for rows in np.split(numbers, [1, 2, 20, 25, 100, 101, 180, 199]):
        window.add_rows(convert(rows[:, None] * 1.0), rows % 3, rows * 1.0)
        latest = numbers[: rows[-1] + 1][-30:]
        assert (window.values @ np.ones(1)).tolist() == window.rewards.tolist() == latest.tolist()
    window.remove_arm(1)
    assert window.arms.tolist() == [number % 3 // 2 for number in latest if number % 3 != 1]
