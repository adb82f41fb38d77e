# maddpg with ordered updates and, on spectrum, a dynamic share of cooperative reward
defaults:
  - maddpg

update_order: leader_follower
by_task: # Other tasks keep their own rewards.
  spectrum:
    lambda_rule: dynamic
