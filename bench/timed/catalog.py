"""The systems by name. A peer is imported only when it is opened."""

import pkgutil
from contextlib import AbstractContextManager, closing
from typing import NamedTuple

from common.minilm import Embed

from timed.places import Place
from timed.system import System


class Entry(NamedTuple):
    title: str
    made_by: str
    packages: str
    postgres: bool = False
    searches: bool = True
    appends: bool = True


_OURS, _MEM0, _STORE = "ours:Lastspoke", "peers:Mem0", "peers:LangGraphStore"
_SAVER = {"packages": "langgraph langgraph-checkpoint-sqlite", "searches": False, "appends": False}

CATALOG = {
    "lastspoke-sqlite": Entry("lastspoke, SQLite", _OURS, "onnxruntime"),
    "lastspoke-postgres": Entry("lastspoke, PostgreSQL", _OURS, "onnxruntime psycopg", True),
    "mem0": Entry("mem0, local Qdrant", _MEM0, "mem0ai qdrant-client"),
    "mem0-postgres": Entry("mem0, pgvector", _MEM0, "mem0ai psycopg", True),
    "store-sqlite": Entry(
        "LangGraph store, SQLite", _STORE, "langgraph-checkpoint-sqlite sqlite-vec"
    ),
    "store-postgres": Entry(
        "LangGraph store, pgvector", _STORE, "langgraph-checkpoint-postgres psycopg", True
    ),
    "session": Entry(
        "Agents SQLiteSession", "peers:AgentsSession", "openai-agents", searches=False
    ),
    "saver": Entry("LangGraph saver", "savers:Saver", **_SAVER),
    "saver-delta": Entry("LangGraph saver, DeltaChannel", "savers:DeltaSaver", **_SAVER),
}
OURS = [name for name, entry in CATALOG.items() if entry.made_by == _OURS]
PEERS = [name for name in CATALOG if name not in OURS]


def open_system(place: Place, embed: Embed) -> AbstractContextManager[System]:
    return closing(pkgutil.resolve_name(f"timed.{CATALOG[place.name].made_by}")(place, embed))
