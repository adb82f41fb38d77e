"""What `--help` prints. It reads only the YAML files' first lines, so it answers at once."""

from rl_runner.cli.locations import CONF, GROUPS

TRAIN = """\
Train a policy. With no arguments, a liquid network learns to hover a drone in gusty wind.

usage: rl-train [--multirun] [--cfg job] [--config-dir DIR] [GROUP=CHOICE ...] [KEY=VALUE ...]

{choices}
Common keys:
  steps=2e6  seed=0  out=FOLDER  threads=1  env.num_envs=64  env.vectorize=subproc
  algo.learning_rate=3e-4  eval.every=1e5  checkpoint.every=1e5
  stop.score=475  stop.seconds=600  eval.video=true  log_episodes=true
  `--cfg job` prints every key of a command with its value, and trains nothing.

Examples:
  rl-train algo=ppo_ltc env=drone3d
  rl-train algo=ppo env=drone3d env.wind_scale=15 steps=2e6
  rl-train algo=sac env=pendulum
  rl-train algo=reppo env=pendulum
  rl-train algo=co_maddpg env=spectrum
  rl-train algo=mappo env=pettingzoo env.id=mpe2.simple_spread_v4
  rl-train algo=ppo env=connect_four env.opponent=self
  rl-train algo=opd env=execution env.data=bars.csv
  rl-train algo=sac_discrete env=trictrac
  rl-train algo=ppo network=cfc env=gym env.id=my_module:MyTask env.kwargs.size=3
  rl-train env=drone3d "curriculum.wind_scale=[[0,2],[1e6,10]]"
  rl-train --multirun seed=0,1,2 algo.learning_rate=3e-3,1e-2
  rl-train --multirun hydra/sweeper=optuna hydra/launcher=joblib algo=ppo env=pendulum
  rl-train --multirun hydra/sweeper=optuna hydra.sweeper.seeds=3 hydra.sweeper.pruner=halving
  torchrun --nproc-per-node 2 -m rl_runner algo=ppo env=halfcheetah
  rl-train resume=RUN steps=8e6
  rl-train init_from=RUN env.wind_scale=15
"""

EVAL = """\
Score a checkpoint on fresh episodes.

usage: rl-eval checkpoint=RUN_OR_FILE [KEY=VALUE ...]

  checkpoint=          a run folder, for its best checkpoint, or a .safetensors file
  episodes=100         how many to play
  seed=1               decides which episodes they are
  format=table         or json: one object on standard output
  deterministic=false  sample the actions
  max_steps=10000      where an episode is cut, on a task with no time limit
  video=flight.gif     film one episode, as .gif or .mp4
  csv=episodes.csv     write one row for each episode
  record=NAME-v0       write the episodes as a Minari dataset
  record_baseline=NAME record that baseline of the task, and not the policy
  baselines=false      skip the task's non-learning policies
  look_ahead=true      in Trictrac, look one roll ahead over the learnt values
  env.KEY=VALUE        change the task
  device=auto          or cpu, cuda
  threads=1            by default, the cores that this job may use
  trust=true           let the checkpoint import the modules that it names

Examples:
  rl-eval checkpoint=outputs/RUN
  rl-eval checkpoint=outputs/RUN episodes=200 env.wind_scale=15 format=json
  rl-eval checkpoint=outputs/RUN env.opponent=outputs/OTHER_RUN
"""

RATE = """\
Play checkpoints of a two-player game against each other, and print their Elo ratings.

usage: rl-rate PLAYER PLAYER... [KEY=VALUE ...]

  PLAYER              a run folder, a .safetensors file, or a built-in opponent such as random
  games=200           how many each pair plays
  seed=1              decides which games they are
  deterministic=true  take the likeliest moves, in a game with dice or cards
  format=table        or json: one object on standard output
  env.KEY=VALUE       change the game
  threads=1           the CPU threads
  trust=true          let the checkpoints import the modules that they name

Examples:
  rl-rate outputs/RUN outputs/OTHER_RUN random
  rl-rate outputs/RUN/checkpoints/step-*.safetensors games=1000
"""

PLAY = """\
Play one game of Trictrac against a checkpoint, in the terminal.

usage: rl-play checkpoint=RUN_OR_FILE [KEY=VALUE ...]

  checkpoint=      a run folder of env=trictrac, for its best checkpoint, or a .safetensors file
  look_ahead=true  the checkpoint looks one roll ahead
  seed=1           decides the dice, which are otherwise new in each game
  trust=true       let the checkpoint import the modules that it names
"""

REPORT = """\
Compare runs over their seeds: on the terminal, in a page, or in a figure and a table for a paper.

usage: rl-report RUNS... [--out FILE]... [OPTION]...

  RUNS                   run folders, or any folders that hold them, such as a sweep's
  --out report.html      a page (.html), a figure (.pdf, .svg, .png) or a ranking in LaTeX (.tex)
  --csv table.csv        write the ranking there too
  --curves curves.csv    write the numbers behind the figure's curves
  --metric NAME          draw this column of metrics.csv, such as success_rate or train/grad_norm
  --label OLD NEW        rename a setting or a task
  --range TASK LOW HIGH  the scores that count as 0 and 1 in the aggregates over several tasks
  --width INCHES         the figure's width; by default 3.3 for one panel, and 6.9 for more
"""

EXPORT = """\
Write a checkpoint's deterministic policy as an ONNX model or as C, once it has passed a check.

usage: rl-export checkpoint=RUN_OR_FILE [KEY=VALUE ...]

  checkpoint=      a run folder, for its best checkpoint, or a .safetensors file
  out=policy.onnx  the file to write; out=policy.c writes C, and policy.h beside it
  trust=true       let the checkpoint import the modules that it names
"""


def train_help() -> str:
    lines = []
    for group in GROUPS:
        lines.append(f"{group}=")
        for path in sorted((CONF / group).glob("*.yaml")):
            comments = path.read_text("utf-8").replace("# @package _global_\n", "").splitlines()
            lines.append(f"  {path.stem:26}{comments[0].removeprefix('# ')}")
    return TRAIN.format(choices="\n".join(lines) + "\n")
