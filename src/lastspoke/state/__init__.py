"""Typed state as values: its class, its rules, and how changes are joined and undone. No I/O."""
