# Multi-agent DDPG with joint critics
defaults:
  - /schema/algo/maddpg@_here_

by_task: # Nothing would read the task's state().
  pettingzoo:
    use_state: false
