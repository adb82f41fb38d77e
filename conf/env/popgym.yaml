# A test of memory from POPGym, RepeatPreviousEasy unless env.id names another (the popgym extra)
defaults:
  - gym

name: popgym
id: popgym-RepeatPreviousEasy-v0
