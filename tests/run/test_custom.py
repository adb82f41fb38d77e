"""A user's own core, batched task and log writer, named by `_target_` in their YAML."""

import json
from pathlib import Path

import pytest

import rl_runner
from tests.helpers import SMALL_PPO, policy_of, train

FILES = {
    "network/one_layer": "_target_: tests.user_parts.OneLayer\nwidth: 8\nfeed_forward: true",
    "env/signs": "_target_: tests.user_parts.Signs\nprize: 5",
    "writer/lines": "_target_: tests.user_parts.JsonLines\nname: rows.jsonl",
}
OWN = f"network=one_layer env=signs writer=lines {SMALL_PPO}"


@pytest.fixture(autouse=True)
def _own_configs(_own_folder_and_seed):
    for name, text in FILES.items():
        path = Path("mine", f"{name}.yaml")
        path.parent.mkdir(parents=True)
        path.write_text(text)


def test_all_three_serve_one_run_and_its_resume():
    summary = train(f"algo=ppo {OWN} env.prize=3 algo.learning_rate=0.1", config_dir="mine")
    result = summary["eval"]
    assert result["score"] == result["metrics"]["accuracy"] > 0.9
    assert result["return_mean"] == pytest.approx(3 * result["score"])
    assert 0.2 < result["baselines"]["always_plus"]["accuracy"] < 0.8
    assert rl_runner.evaluate(summary["out"], trust=True, episodes=20) == result

    train(f"resume={summary['out']} steps=640 trust=true")
    lines = Path(summary["out"], "rows.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [128, 256, 384, 512, 640]


def test_a_core_takes_the_layers_around_it_and_the_previous_action():
    around = "+network.before=[5] +network.after=[7] +network.previous_action=true"
    weights = policy_of(train(f"algo=ppo {OWN} {around}", config_dir="mine")["out"])
    shapes = [tuple(w.shape) for name, w in weights.items() if "actor.core" in name and w.ndim == 2]
    assert sorted(shapes) == [(5, 1 + 2), (7, 8 + 1 + 2), (8, 5)]


def test_a_feed_forward_core_serves_a_stock_algorithm():
    summary = train("algo=a2c network=one_layer env=signs steps=4000", config_dir="mine")
    assert summary["eval"]["score"] > 0.8


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("network.depth=2", "unexpected keyword argument 'depth'"),
        ("env._target_=tests.user_parts.Nothing", "Cannot load tests.user_parts.Nothing"),
        ("env._target_=argparse.Namespace", "must give an rl_runner.interfaces.BatchedEnv"),
        ("writer._target_=nowhere.Writer", "No module named 'nowhere'"),
        ("writer.colour=red", "unexpected keyword argument 'colour'"),
    ],
)
def test_a_mistake_in_them_is_found_before_a_folder_is_made(mistake, words):
    with pytest.raises(rl_runner.UserError, match=words):
        train(f"algo=ppo {OWN} {mistake}", config_dir="mine")
    assert not Path("outputs").exists()
