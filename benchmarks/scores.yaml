# Each entry is one table of docs/results.md, which `make scores ARGS=NAME` measures.
#
#   runs       The keys of rl-train for each row. SEED stands for the run's seed.
#   keys       The keys that all rows share.
#   seeds      Each row is trained once on each. None of them tuned its settings.
#   episodes   The best checkpoint is scored on this many fresh episodes.
#   columns    Each is a metric of rl-eval, followed by any keys for it. A dot reaches into a
#              dictionary, such as the run's `summary`. It may also name a function in tasks.py.
#   baselines  Add a row for each of the task's baselines.
#   learnt     Add the steps and seconds until an evaluation first reached this score.

variants:
  seeds: [40, 41, 42]
  episodes: 200
  digits: 3
  columns: {Success: success_rate, Final distance: final_distance}
  runs:
    - env.airframe=crazyflie
    - env.control=motors
    - env.sensor_noise=0.05
    - env.mass_spread=0.2 env.thrust_spread=0.2
    - env.target_speed=0.5
    - preset=gpu

tracking:
  keys: env=drone_track
  seeds: [1, 2, 3]
  episodes: 500
  digits: 3
  baselines: true
  columns:
    Figure-eight, calm: tracking_error env.trajectory=figure8 env.wind_scale=0
    Figure-eight, wind: tracking_error env.trajectory=figure8
    Fast figure-eight, calm: tracking_error env.trajectory=figure8 env.wind_scale=0 env.period=3.5
    Random paths, wind: tracking_error
    With faults: >-
      tracking_error env.delay=0.04 env.mass_spread=0.2 env.thrust_spread=0.2
      env.inertia_spread=0.2 env.lag_spread=0.2
  runs: [algo=ppo_ltc]

tracking_faults:
  keys: >-
    env=drone_track env.delay=0.04 env.mass_spread=0.2 env.thrust_spread=0.2 env.inertia_spread=0.2
    env.lag_spread=0.2 env.action_history=4 env.reward.action_change=0.1 algo.gamma=0.98 steps=1e7
  seeds: [1, 2, 3]
  episodes: 500
  digits: 3
  baselines: true
  columns:
    With faults: tracking_error
    Crashes: crash_rate
    Without: >-
      tracking_error env.delay=0 env.mass_spread=0 env.thrust_spread=0 env.inertia_spread=0
      env.lag_spread=0
  runs: [algo=ppo_ltc]

blind:
  keys: algo=ppo env=drone_blind
  seeds: [1, 2, 3, 4, 5]
  episodes: 200
  digits: 3
  columns: {Success: success_rate}
  runs: [network=ltc, network=gru]

pendulum_memory:
  keys: algo=ppo env=pendulum_novel
  seeds: [11, 12, 13, 14, 15]
  episodes: 200
  runs: [network=gru, network=lstm, network=ltc]

blind_teacher:
  keys: env=drone_blind network=ltc steps=3e6
  seeds: [1, 2, 3, 4, 5]
  episodes: 1000
  digits: 3
  columns: {Success: success_rate}
  runs: [algo=opd, algo=ppo]

teachers:
  seeds: [1, 2, 3, 4, 5]
  episodes: 200
  digits: 1
  runs:
    - algo=opd env=vector env.id=benchmarks.tasks:PointMasses preset=quick network=gru steps=4e5
    - algo=ppo env=vector env.id=benchmarks.tasks:PointMasses preset=quick network=gru steps=4e5
    - algo=opd env=pendulum_novel network=ltc steps=5e5 algo.teacher_share=0.5
    - algo=ppo env=pendulum_novel network=ltc steps=5e5

any_drone:
  seeds: [1, 2]
  episodes: 1000
  digits: 3
  columns:
    Hover: success_rate env.trajectory=point
    Final distance: final_distance env.trajectory=point
    Random paths: success_rate
  runs: [algo=opd env=drone_any]

students: # First: rl-train algo=opd env=drone_any seed=2 out=runs/any
  keys: algo=opd env=drone_any algo.teacher=runs/any steps=3e6 eval.every=0
  seeds: [1, 2, 3, 4, 5]
  episodes: 1000
  digits: 3
  columns:
    Regular: success_rate env.interval_jitter=0 env.drop_rate=0
    Irregular: success_rate env.interval_jitter=0.8 env.drop_rate=0
    Dropped: success_rate env.interval_jitter=0 env.drop_rate=0.3
    Both: success_rate env.interval_jitter=0.8 env.drop_rate=0.3
  runs:
    - network=ltc
    - network=cfc
    - network=gru
    - network=ltc env.interval_jitter=0.8 env.drop_rate=0.3
    - network=cfc env.interval_jitter=0.8 env.drop_rate=0.3
    - network=gru env.interval_jitter=0.8 env.drop_rate=0.3

playground:
  seeds: [1, 2, 3]
  episodes: 128
  runs: [algo=ppo env=playground env.id=CartpoleBalance]

popgym:
  keys: algo=ppo env=popgym
  seeds: [1, 2, 3]
  episodes: 200
  digits: 2
  runs:
    - env.id=popgym-PositionOnlyCartPoleEasy-v0 network=gru
    - env.id=popgym-PositionOnlyCartPoleEasy-v0 network=mlp
    - env.id=popgym-RepeatPreviousEasy-v0 network=gru
    - env.id=popgym-RepeatPreviousEasy-v0 network=mlp
    - env.id=popgym-RepeatFirstEasy-v0 network=gru
    - env.id=popgym-RepeatFirstEasy-v0 network=mlp

gymnasium:
  seeds: [11, 12, 13]
  episodes: 100
  runs:
    - algo=ppo env=cartpole
    - algo=pqn env=cartpole
    - algo=sac_discrete env=cartpole
    - algo=ppo_ltc env=cartpole_novel
    - algo=ppo_lstm env=cartpole_novel
    - algo=ppo env=pendulum
    - algo=reppo env=pendulum
    - algo=flash_sac env=pendulum steps=2e4
    - algo=ppo env=acrobot
    - algo=ppo env=lunarlander

mujoco:
  seeds: [11, 12]
  episodes: 20
  learnt: 2000
  runs:
    - algo=ppo env=halfcheetah
    - algo=reppo env=halfcheetah

pictures:
  keys: algo=ppo
  seeds: [4, 5, 6]
  episodes: 100
  digits: 2
  runs: [env=minigrid, env=minatar]

reppo_scales:
  keys: algo=reppo env=pendulum
  seeds: [11]
  episodes: 100
  digits: 2
  runs:
    - env.wrappers=[{_target_:benchmarks.tasks.ScaledReward,factor:100}]
    - env.wrappers=[{_target_:benchmarks.tasks.ScaledReward,factor:0.01}]

reppo_ablations:
  keys: algo=reppo env=halfcheetah steps=6e4 eval.episodes=0
  seeds: [1, 2, 3, 4, 5]
  episodes: 10
  runs: ["", algo.critic=scalar, algo.aux_coef=0, network.norm=none]

flash_sac:
  keys: algo=flash_sac
  seeds: [14, 15, 16]
  episodes: 20
  learnt: 2000
  columns: {Best: return_mean, Last: last_return}
  runs:
    - env=hopper steps=3e5
    - env=walker2d steps=3e5
    - env=pendulum_novel network=gru steps=6e4

flash_sac_halfcheetah: # Seeds 14 and 15 chose this task's number of updates.
  seeds: [17, 18, 19]
  episodes: 20
  learnt: 2000
  columns: {Best: return_mean, Last: last_return}
  runs: [algo=flash_sac env=halfcheetah steps=1e5]

flash_sac_ablations:
  keys: algo=flash_sac env=hopper steps=3e5
  seeds: [14, 15, 16]
  episodes: 20
  columns: {Best: return_mean, Last: last_return}
  runs: [algo.joint_batch=false]

untuned: # SB3's SAC has RL Zoo's settings for MuJoCo.
  seeds: [11]
  episodes: 20
  columns: {Best: return_mean, Last: last_return}
  runs:
    - algo=flash_sac env=ant steps=1e5
    - algo=sac env=ant steps=1e5 env.num_envs=1 algo.learning_starts=1e4 eval.episodes=5
    - algo=flash_sac env=envpool env.id=WalkerWalk-v1 steps=5e4
    - >-
      algo=sac env=envpool env.id=WalkerWalk-v1 steps=5e4 env.num_envs=1 algo.learning_starts=1e4
      eval.episodes=5

flash_sac_drone:
  seeds: [1, 2, 3]
  episodes: 200
  digits: 3
  columns: {Success: success_rate}
  runs: [algo=flash_sac env=drone3d]

race:
  keys: env=pendulum steps=2e4 stop.score=-200 eval.every=500 eval.episodes=20
  seeds: [1, 2, 3]
  episodes: 200
  digits: 1
  learnt: -200
  columns: {Return: return_mean, Seconds of training: summary.training_seconds}
  runs: [algo=flash_sac, algo=sac]

goals:
  keys: algo=flash_sac env=point_maze eval.every=5000 eval.episodes=20
  seeds: [1, 2, 3]
  episodes: 100
  digits: 2
  columns: {Success: success}
  runs: [algo.hindsight=true, algo.hindsight=false]

spectrum:
  keys: env=spectrum
  seeds: [1, 2, 3, 4, 5]
  episodes: 4000
  digits: 3
  baselines: true
  columns: {System QoE: system_qoe, Fairness: fairness}
  runs:
    - algo=iddpg
    - algo=maddpg
    - algo=co_maddpg
    - algo=ippo

particles:
  keys: steps=6e4 eval.every=3e4
  seeds: [1, 2, 3, 4, 5]
  episodes: 300
  digits: 1
  runs:
    - algo=maddpg env=mpe_speaker_listener
    - algo=iddpg env=mpe_speaker_listener
    - algo=maddpg env=mpe_spread
    - algo=iddpg env=mpe_spread

teams:
  keys: env=pettingzoo env.id=mpe2.simple_spread_v4
  seeds: [1, 2, 3]
  episodes: 1000
  digits: 1
  runs: [algo=mappo, algo=ippo]

connect_four:
  keys: env=connect_four
  seeds: [1, 2, 3]
  episodes: 1000
  digits: 3
  columns: {Against random: win_rate env.opponent=random, Tactical: win_rate_against_tactical}
  runs: [algo=ppo]

execution:
  keys: env=execution
  seeds: [1, 2, 3, 4, 5]
  episodes: 2000
  digits: 1
  baselines: true
  columns: {Price advantage in bps: pa_bps}
  runs: [algo=opd, algo=ppo]

few_days: # Both students have the same steps, and the teacher has half as many more.
  keys: env=execution env.market_seed=SEED eval.episodes=500 eval.every=2e4
  seeds: [0, 1, 2, 3, 4]
  episodes: 2000
  digits: 1
  columns: {Price advantage in bps: pa_bps}
  runs:
    - env.training_days=30 algo=opd steps=1.2e5 algo.teacher_share=0.333 algo.distillation_weight=0.1
    - env.training_days=30 algo=ppo steps=8e4
    - env.training_days=300 algo=opd steps=1.2e5 algo.teacher_share=0.333 algo.distillation_weight=0.1
    - env.training_days=300 algo=ppo steps=8e4

trictrac:
  keys: env=trictrac
  seeds: [11, 12]
  episodes: 1000
  digits: 3
  columns:
    Against random: win_rate env.opponent=random
    Against heuristic: win_rate env.opponent=heuristic
  runs: [algo=sac_discrete, algo=ppo]
