# HumanoidStandup-v5 (the mujoco extra)
defaults:
  - gym

name: humanoid_standup
id: HumanoidStandup-v5
