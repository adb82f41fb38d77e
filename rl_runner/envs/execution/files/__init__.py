"""Reading a user's minute bars. docs/minute-bars.md states what is accepted."""
