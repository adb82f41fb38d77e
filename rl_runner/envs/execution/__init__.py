"""Executing one order over a trading day. docs/execution.md states the task."""
