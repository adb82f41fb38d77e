# Independent PPO: mappo with critics that see only their own agent
defaults:
  - ppo

team_critic: local
by_task: # Nothing would read the task's state().
  pettingzoo:
    use_state: false
