# A speaker guides a listener (the mpe extra)
defaults:
  - pettingzoo

name: mpe_speaker_listener
id: mpe2.simple_speaker_listener_v4
kwargs:
  continuous_actions: true
