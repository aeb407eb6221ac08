"""Memory and conversation state for text and voice agents.

The names here are the public interface. The modules that they come from are not.
"""

from lastspoke.aio.conversation import AsyncConversation
from lastspoke.aio.memory import AsyncMemory
from lastspoke.aio.turn import AsyncTurn
from lastspoke.aio.user import AsyncNotebook, AsyncUser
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
from lastspoke.learning.learnings import Learning, Learnings, ReflectionRecord
from lastspoke.learning.profile import ProfileVersion
from lastspoke.learning.settings import Profile, Reflection
from lastspoke.learning.status import FailedJob, Spending, Status
from lastspoke.limits import Limits
from lastspoke.memory import Memory
from lastspoke.messages.completion import Completion, Usage
from lastspoke.messages.message import Message
from lastspoke.messages.note import Citation, Note
from lastspoke.messages.parts import Media, Opaque, Reasoning, Text, ToolCall, ToolResult
from lastspoke.models.anthropic import AnthropicModel
from lastspoke.models.failures import is_overflow
from lastspoke.models.function import FunctionModel, ScriptedModel
from lastspoke.models.model import Model
from lastspoke.models.openai import OpenAIModel
from lastspoke.notebook import Notebook
from lastspoke.recall.hit import Hit
from lastspoke.turn import Turn
from lastspoke.user import User

__version__ = "0.1.0"

__all__ = [
    "AnthropicModel",
    "AsyncConversation",
    "AsyncMemory",
    "AsyncNotebook",
    "AsyncTurn",
    "AsyncUser",
    "BudgetTooSmall",
    "Citation",
    "Completion",
    "Conflict",
    "Context",
    "Conversation",
    "ConversationBusy",
    "ConversationInfo",
    "Explained",
    "Explanation",
    "FailedJob",
    "FunctionModel",
    "Hit",
    "InvalidInput",
    "LastspokeError",
    "Learning",
    "Learnings",
    "LimitExceeded",
    "Limits",
    "Media",
    "Memory",
    "Message",
    "Model",
    "ModelError",
    "NotFound",
    "Note",
    "Notebook",
    "Opaque",
    "OpenAIModel",
    "OutcomeUnknown",
    "Profile",
    "ProfileVersion",
    "Reasoning",
    "Reflection",
    "ReflectionRecord",
    "ScriptedModel",
    "Spending",
    "Status",
    "StorageError",
    "Text",
    "ToolCall",
    "ToolResult",
    "Turn",
    "TurnLost",
    "Usage",
    "User",
    "is_overflow",
]
