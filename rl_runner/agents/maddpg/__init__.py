"""Multi-agent DDPG. Independent DDPG, MADDPG and Co-MADDPG are settings of this one learner."""
