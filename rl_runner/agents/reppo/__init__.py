"""Relative entropy pathwise policy optimisation (Voelcker et al., 2025).

It fits Q to each fresh rollout, and improves the policy by differentiating Q by the action, under
an entropy target and a KL limit.
"""
