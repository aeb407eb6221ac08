"""LangGraph's SQLite saver, under a graph whose one node gives a reply that it is handed.

Its turn loads the thread, adds two messages and saves. It has no recall and no token budget.
"""

import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

from common.minilm import Embed
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer

from timed.clock import Trial, timed
from timed.places import Place
from timed.system import Held, Limit, System
from timed.workload import Workload, turns_before

SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


class Saver(System):
    state: type = MessagesState

    def __init__(self, place: Place, embed: Embed) -> None:
        super().__init__(place, embed)
        self._path = place.folder / "thread.db"
        self._connection: sqlite3.Connection | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._path.unlink()

    def load(self, work: Workload, held: Held, limit: Limit) -> None:
        """Grows one thread, and keeps a copy of the file at each length that is timed."""
        held.note = "one thread alone in its file"
        self._connection = sqlite3.connect(self._path, check_same_thread=False)
        take_turn, exchanges = self._graph(self._connection), work.exchanges()
        for turn in work.plan.turns:
            while held.messages < 2 * turns_before(turn):
                limit.check(lambda: held.disk_bytes)
                take_turn(*next(exchanges))
                held.messages += 2
                [(held.disk_bytes,)] = self._connection.execute(SIZE)
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            shutil.copyfile(self._path, self._file(turn))
            held.turns.append(turn)

    @contextmanager
    def turns_around(self, turn: int, work: Workload) -> Iterator[Trial]:
        copy = shutil.copyfile(self._file(turn), self._file(turn).with_suffix(".copy"))
        queries, texts = work.queries(), work.new_texts()
        try:
            with closing(sqlite3.connect(copy, check_same_thread=False)) as connection:
                take_turn = self._graph(connection)
                yield Trial(lambda: timed(take_turn, next(queries), next(texts)))
        finally:
            copy.unlink()

    def _file(self, turn: int) -> Path:
        return self.place.folder / f"turn_{turn}.db"

    def _graph(self, connection: sqlite3.Connection) -> Callable[[str, str], None]:
        def answer(state: Any) -> dict[str, Any]:
            return {"messages": [AIMessage(replies.pop(), id=str(uuid.uuid4()))]}

        def take_turn(said: str, reply: str) -> None:
            replies.append(reply)
            graph.invoke(
                {"messages": [HumanMessage(said, id=str(uuid.uuid4()))]},
                {"configurable": {"thread_id": "long"}},
                durability="sync",  # the input is saved before the model runs, as ours is
            )

        replies: list[str] = []
        builder = StateGraph(self.state).add_node(answer).add_edge(START, "answer")
        graph = builder.compile(checkpointer=SqliteSaver(connection))
        return take_turn


class DeltaSaver(Saver):
    state = DeltaState
