"""Several servers on one PostgreSQL database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kernelbandits.service.database.experiments import lock_experiment
from kernelbandits.service.database.schema import open_database
from kernelbandits.service.database.snapshots import publish_snapshot
from kernelbandits.service.export import load_current_model


@pytest.fixture
def replicas(start_server, postgres):
    """Two replicas that start concurrently on an empty database."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda _: start_server(postgres), range(2)))


def test_duplicates_across_replicas_count_once(replicas):
    def send_event(index):
        response = replicas[index % 2].post_decision(index // 4).text
        return response, replicas[1 - index % 2].post_reward(index // 4, index % 2).status_code

    with ThreadPoolExecutor(8) as pool:
        responses, statuses = zip(*pool.map(send_event, range(80)), strict=True)
    assert len(set(responses)) == 20
    assert sorted(statuses) == [200] * 40 + [409] * 40
    replicas[0].run_tasks()
    assert replicas[1].load_model().policy.rounds == 20


def test_follower_loads_the_leaders_model(replicas):
    leader, follower = replicas
    leader.run_tasks()
    follower.send_traffic("e", 60)
    follower.run_tasks()
    assert (follower.get_health()["learner"], follower.get_health()["learnt"]) == (False, 0)
    leader.run_tasks()
    follower.run_tasks()
    assert follower.get_health()["model"] == leader.get_health()["model"] == 2
    assert follower.chooses_best_arms()


def test_idle_leader_is_replaced_and_its_stale_model_rejected(replicas, monkeypatch, wait_until):
    frozen, other = replicas
    frozen.send_traffic("early", 20)
    frozen.experiment.settle_batch()
    stale = frozen.worker.train_next_snapshot(1)
    with monkeypatch.context() as patch:
        patch.setattr("kernelbandits.service.database.postgres.LEADER_TIMEOUT", "300ms")
        assert frozen.database.acquire_leadership([1])
    other.send_traffic("late", 10)
    wait_until(lambda: other.run_tasks() or other.experiment.is_leader)
    assert not publish_snapshot(frozen.database, 1, *stale, "training")
    frozen.run_tasks()
    assert not frozen.experiment.is_leader
    assert other.load_model().policy.rounds == 30


def test_frozen_transaction_times_out(replicas):
    frozen, other = replicas
    other.send_traffic("e", 5)
    with pytest.raises(OSError), frozen.database.write() as connection:
        setting = "idle_in_transaction_session_timeout"
        assert connection.exec_driver_sql(f"SHOW {setting}").scalar() == "5s"
        connection.exec_driver_sql(f"SET {setting} = '200ms'")
        lock_experiment(connection, 1)
        assert other.get_json("/results")["reward_count"] == 5


def test_replicas_follow_a_rollback_and_survive_the_leader(
    launch_server, postgres, wait_until, run_command
):
    servers = [each.wait_until_ready() for each in [launch_server(postgres) for _ in range(2)]]
    (leader,) = wait_until(lambda: [each for each in servers if each.get_health()["learner"]])
    (survivor,) = set(servers) - {leader}
    leader.send_traffic("reverted", 20)
    wait_until(lambda: survivor.get_health()["learnt"] == 20)
    assert "as version 3" in run_command("rollback", "--db", postgres, "--model", 1).out
    wait_until(lambda: all(each.get_health()["model"] == 3 for each in servers))
    leader.send_traffic("kept", 20)
    leader.kill()
    survivor.send_traffic("kept", 60)
    wait_until(lambda: survivor.get_health()["learnt"] == 80)
    assert survivor.get_health()["learner"]
    with closing(open_database(postgres, "read")) as database:
        assert load_current_model(database, 1).policy.rounds == 60
