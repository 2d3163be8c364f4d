import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelbandits.baselines import LinUcb
from kernelbandits.service.background import BackgroundTasks
from kernelbandits.service.database import snapshots
from kernelbandits.service.training import trainer
from kernelbandits.service.training.round_map import NOT_LEARNT, RoundMap
from kernelbandits.service.training.worker import TrainingWorker


def test_served_model_equals_library_model_across_a_restart(start_server, db, monkeypatch):
    monkeypatch.setattr(snapshots, "PART_BYTES", 2000)
    server = start_server(db)
    server.send_traffic("e", 20)
    server.run_tasks()
    server.send_traffic("e", 50)
    server.stop()
    server = start_server(db)
    server.run_tasks()

    reference = LinUcb(["a", "b", "c"])
    for indices in (range(20), range(20, 50)):
        events = [server.get_decision(f"e-{index}") for index in indices]
        reference.learn_many(*([e[key] for e in events] for key in ("context", "arm", "reward")))
    served = server.load_model().policy
    np.testing.assert_array_equal(served.predict([[0.5]]), reference.predict([[0.5]]))
    assert server.execute_sql("SELECT max(part) FROM kb_model_parts") > 0


def test_requests_are_answered_during_training(start_server, sqlite):
    def train_with_traffic(experiment_id):
        result = train_next_snapshot(experiment_id)
        server.send_traffic("during", 5)
        return result

    server = start_server(sqlite)
    server.send_traffic("before", 20)
    train_next_snapshot = server.worker.train_next_snapshot
    server.worker.train_next_snapshot = train_with_traffic
    server.run_tasks()
    assert (server.get_health()["rewards"], server.get_health()["learnt"]) == (25, 20)


def test_example_that_raises_is_skipped(start_server, sqlite, monkeypatch, caplog):
    def learn_or_raise(self, values, arms, rewards, learn=LinUcb._learn):
        learn(self, values, arms, rewards)
        if 13 in rewards:
            raise np.linalg.LinAlgError

    monkeypatch.setattr(LinUcb, "_learn", learn_or_raise)
    monkeypatch.setattr(trainer, "BATCH_EXAMPLE_COUNT", 16)
    server = start_server(sqlite)
    server.send_traffic("before", 20)
    server.post_decision("failing")
    server.post_reward("failing", 13)
    server.send_traffic("after", 20)
    server.run_tasks()
    assert server.load_model().rounds.find_rounds([20, 21, 22]).tolist() == [19, NOT_LEARNT, 20]
    assert server.get_health()["learnt"] == 41
    assert "'failing'" in caplog.text


def test_single_reward_does_not_publish_a_version_at_once(start_server, sqlite):
    server = start_server(sqlite)
    server.send_traffic("many", 50)
    server.run_tasks()
    server.send_traffic("one", 1)
    server.run_tasks(0)
    assert server.get_health()["learnt"] == 50
    server.run_tasks()
    assert server.get_health()["learnt"] == 51


def test_dead_worker_process_is_restarted(start_server, sqlite, wait_until):
    server = start_server(sqlite)
    server.send_traffic("e", 20)
    worker = TrainingWorker(sqlite)
    tasks = BackgroundTasks(server.registry, worker)
    tasks.start()
    try:
        wait_until(lambda: worker._process).kill()
        wait_until(lambda: server.get_health()["learnt"] == 20)
        replacement = worker._process
    finally:
        tasks.stop()
    assert replacement.poll() is not None
    assert "training" not in [thread.name for thread in threading.enumerate()]


def test_failed_publication_loses_no_example(start_server, sqlite):
    server = start_server(sqlite)
    server.send_traffic("e", 20)
    server.execute_sql(
        "CREATE TRIGGER fault AFTER INSERT ON kb_models BEGIN SELECT RAISE(ABORT, 'fault'); END"
    )
    with pytest.raises(OSError, match="fault"):
        server.run_tasks()
    server.execute_sql("DROP TRIGGER fault")
    assert server.get_health()["model"] == 1
    server.run_tasks()
    assert server.load_model().policy.rounds == 20


NUMBER_SETS = st.sets(st.integers(1, 12), min_size=1)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(NUMBER_SETS, NUMBER_SETS), min_size=1, max_size=3))
def test_round_map_matches_a_dict(steps):
    round_map, expected, round_count = RoundMap(), {}, 0
    for step, (offsets, removed_offsets) in enumerate(steps):
        numbers = sorted(12 * step + offset for offset in offsets)
        round_map.append(numbers, round_count)
        expected |= {number: round_count + index for index, number in enumerate(numbers)}
        round_count += len(numbers)
        removed = [number for number in expected if number % 13 in removed_offsets]
        round_map.remove(removed)
        expected = {number: value for number, value in expected.items() if number not in removed}
        round_map.validate_state()
        assert round_map.find_rounds(range(40)).tolist() == [
            expected.get(number, NOT_LEARNT) for number in range(40)
        ]
