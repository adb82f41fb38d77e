"""A quadrotor that holds a target, or follows a path, in gusty wind. See docs/drone.md."""
