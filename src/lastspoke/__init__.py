"""Memory and conversation state for text and voice agents.

The names here are the public interface. The modules that they come from are not.
"""

from lastspoke.aio.conversation import AsyncConversation
from lastspoke.aio.memory import AsyncMemory, AsyncUser
from lastspoke.aio.turn import AsyncTurn
from lastspoke.context.context import Context
from lastspoke.context.explanation import Explained, Explanation
from lastspoke.conversation import Conversation, ConversationInfo
from lastspoke.errors import (
    BudgetTooSmall,
    Conflict,
    ConversationBusy,
    InvalidInput,
    LastspokeError,
    LimitExceeded,
    ModelError,
    NotFound,
    OutcomeUnknown,
    StorageError,
    TurnLost,
)
from lastspoke.limits import Limits
from lastspoke.memory import Memory
from lastspoke.messages.message import Message
from lastspoke.messages.parts import Media, Opaque, Reasoning, Text, ToolCall, ToolResult
from lastspoke.recall.hit import Hit
from lastspoke.turn import Turn
from lastspoke.user import User

__version__ = "0.1.0"

__all__ = [
    "AsyncConversation",
    "AsyncMemory",
    "AsyncTurn",
    "AsyncUser",
    "BudgetTooSmall",
    "Conflict",
    "Context",
    "Conversation",
    "ConversationBusy",
    "ConversationInfo",
    "Explained",
    "Explanation",
    "Hit",
    "InvalidInput",
    "LastspokeError",
    "LimitExceeded",
    "Limits",
    "Media",
    "Memory",
    "Message",
    "ModelError",
    "NotFound",
    "Opaque",
    "OutcomeUnknown",
    "Reasoning",
    "StorageError",
    "Text",
    "ToolCall",
    "ToolResult",
    "Turn",
    "TurnLost",
    "User",
]
