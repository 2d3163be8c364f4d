"""The arms' Gaussian processes against dense regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from kernelbandits.models.gaussian_process.metric import detect_exclusive_arms, fit_metric
from kernelbandits.models.gaussian_process.online import create_processes, observe_points


def compute_kernel(left, right):
    return 1 / np.sqrt(1 + cdist(left, right, "sqeuclidean"))


def run_processes(points, arms, targets, capacity, noise_variance=0.1):
    processes = create_processes(np.array([0.3, -0.2]), points.shape[1], capacity, noise_variance)
    predictions, workspace = np.empty(len(arms)), processes.allocate_workspace()
    observe_points(processes, arms, points.astype(np.float32), targets, workspace, predictions)
    return processes, predictions


def test_one_step_ahead_predictions_match_dense_regression():
    rng = np.random.default_rng(0)
    points, arms, targets = rng.normal(size=(80, 5)), np.arange(80) % 2, rng.normal(size=80)
    processes, predictions = run_processes(points, arms, targets, capacity=40)
    for row in range(2, 80):
        earlier, prior_mean = slice(arms[row], row, 2), processes.prior_means[arms[row]]
        matrix = compute_kernel(points[earlier], points[earlier]) + 0.1 * np.eye(row // 2)
        coefficients = np.linalg.solve(matrix, targets[earlier] - prior_mean)
        expected = prior_mean + compute_kernel(points[[row]], points[earlier]) @ coefficients
        assert_allclose(predictions[row], expected, atol=1e-4)


def test_rows_beyond_the_capacity_still_reduce_the_error():
    rng = np.random.default_rng(1)
    points = rng.uniform(-2, 2, (3000, 2))
    means = np.sin(points.sum(axis=1))
    processes, predictions = run_processes(points, np.zeros(3000, int), rng.normal(means, 0.5), 40)
    assert processes.point_counts.tolist() == [40, 0]
    errors = (predictions - means) ** 2
    assert errors[-500:].mean() < 0.4 * errors[40:80].mean()


@pytest.mark.parametrize("is_exclusive", [True, False])
def test_exclusive_arms_are_distinguished_from_independent_ones(is_exclusive):
    detections = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        points, arms = rng.normal(size=(300, 4)).astype(np.float32), rng.integers(4, size=300)
        independent = rng.random(300) < np.array([0.5, 0.3, 0.1, 0.1])[arms]
        successes = points.argmax(axis=1) == arms if is_exclusive else independent
        detections.append(detect_exclusive_arms(points, arms, successes.astype(float)))
    assert np.mean(detections) == pytest.approx(float(is_exclusive), abs=0.05)


def test_metric_stretches_the_direction_of_the_effect():
    rng = np.random.default_rng(2)
    inputs, direction = rng.normal(size=(200, 6)).astype(np.float32), np.full(6, 6**-0.5)
    targets = np.tanh(inputs @ direction)
    projection, *_ = fit_metric(inputs, np.arange(200) % 2, targets, targets, np.ones(6), False)
    assert abs(np.linalg.svd(projection)[0][:, 0] @ direction) > 0.98
