"""A quadrotor that must reach and hold a target in gusty wind. See docs/drone.md."""
