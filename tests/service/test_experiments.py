"""Many experiments in one server."""

import pytest

from kernelbandits.service.settings import load_settings


def test_experiments_are_isolated(start_server, db, run_command):
    server = start_server(db, experiments={"home": {}, "cart": {"reward_range": "-1:0"}})
    home, cart = server.select_experiment("home"), server.select_experiment("cart")
    home.send_traffic("same-id", 60, subject="ada")
    cart.send_traffic("same-id", 20, {"y": 1}, sign=-1, subject="ada")
    server.run_tasks()
    assert [client.get_health()["learnt"] for client in (home, cart, server)] == [60, 20, 80]
    assert cart.post_reward("same-id-59", 0).json()["code"] == "unknown_id"
    assert home.get_json("/results")["mean_reward"] > 0 > cart.get_json("/results")["mean_reward"]
    for client in (server, server.select_experiment("absent")):
        assert client.post_decision("e").json()["code"] == "unknown_experiment"
    assert (
        'kernelbandits_decisions_total{experiment="cart"} 20.0' in server.http.get("/metrics").text
    )
    assert len(run_command("export", "--db", db, "--experiment", "cart").out.splitlines()) == 21

    run_command("rollback", "--db", db, "--experiment", "cart", "--model", 1)
    run_command("delete-subject", "--db", db, "--experiment", "cart", "--subject", "ada")
    server.run_tasks()
    assert [client.get_health()["decisions"] for client in (home, cart)] == [60, 0]
    assert home.chooses_best_arms()


def test_config_file_combines_with_the_command_line(tmp_path):
    (tmp_path / "experiments.toml").write_text(
        '\ufeff[experiments.home]\narms = ["a", 2]\nreward-window = 5\nreward_range = [0, 1]\n'
        '[experiments.cart]\npolicy = "cart.kb"\nmissing_reward = "ignore"\n'
    )
    settings = load_settings({"missing_reward": "0", "arms": "x,y"}, tmp_path / "experiments.toml")
    home, cart = settings["home"], settings["cart"]
    assert (home.arms, home.missing_reward, home.reward_window) == (["a", "2"], 0, 5)
    assert (cart.arms, cart.missing_reward, cart.policy) == (None, None, tmp_path / "cart.kb")
    assert settings["default"].arms == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "one or more tables"),
        ("arms = 'a'", "'arms' is outside"),
        ("[experiments.a", "experiments.toml: "),
        ("[experiments.a]\narms = 'a,b'", r"\[experiments.a\]: --missing-reward"),
        ("[experiments.a]\nmising_reward = 0", "--mising-reward: there is no such option"),
        ("[experiments.'a/b']\nmissing_reward = 0", "a name is"),
    ],
)
def test_invalid_config_names_the_cause(tmp_path, text, message):
    (tmp_path / "experiments.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_settings({}, tmp_path / "experiments.toml")
