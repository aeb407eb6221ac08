"""The parts of bench/speed.py."""

import common  # noqa: F401 (turns off the peers' telemetry, also in child processes)
