"""Memory for other frameworks' agents. Each module needs the extra of its name."""

from lastspoke.integrations.common.run import current_turn

__all__ = ["current_turn"]
