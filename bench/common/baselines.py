"""The searches that lastspoke's recall is compared with. Each indexes one user's lines."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import bm25s
import numpy as np
import Stemmer

from common.mem0_setup import close_mem0, open_mem0
from common.minilm import Embed, load_minilm

# From a query and a limit to the numbers of the best lines, best first.
Search = Callable[[str, int], list[int]]


@functools.cache
def embedder() -> Embed:
    """One for all of them, so that each text is embedded once."""
    return functools.cache(load_minilm())


@contextmanager
def bm25(lines: list[str]) -> Iterator[Search]:
    """bm25s with its default settings and its longer list of stop words, on Snowball stems."""
    tokenize = functools.partial(
        bm25s.tokenize,
        stopwords="en_plus",
        stemmer=Stemmer.Stemmer("english"),
        return_ids=False,
        show_progress=False,
    )
    index = bm25s.BM25()
    index.index(tokenize(lines), show_progress=False)

    def search(query: str, limit: int) -> list[int]:
        found = index.retrieve(tokenize(query), k=min(limit, len(lines)), show_progress=False)
        return found.documents[0].tolist()

    yield search


@contextmanager
def minilm(lines: list[str]) -> Iterator[Search]:
    embed = embedder()
    vectors = np.stack([embed(line) for line in lines])
    yield lambda query, limit: np.argsort(-(vectors @ embed(query)), kind="stable")[:limit].tolist()


@contextmanager
def mem0(lines: list[str], *, keywords: bool = False) -> Iterator[Search]:
    with tempfile.TemporaryDirectory() as folder:
        memory = open_mem0(Path(folder), embedder(), keywords=keywords)
        try:
            said = [{"role": "user", "content": line} for line in lines]
            added = memory.add(said, user_id="u", infer=False)["results"]
            numbers = {each["id"]: number for number, each in enumerate(added)}
            assert len(numbers) == len(lines)

            def search(query: str, limit: int) -> list[int]:
                found = memory.search(query, top_k=limit, filters={"user_id": "u"})
                return [numbers[each["id"]] for each in found["results"]]

            # It carries on in silence when its keyword search fails.
            if keywords and not any(map(memory.vector_store.keyword_search, lines)):
                raise RuntimeError("mem0's keyword search finds nothing.")
            yield search
        finally:
            close_mem0(memory)


BASELINES = {
    "bm25": bm25,
    "minilm": minilm,
    "mem0": mem0,
    "mem0-hybrid": functools.partial(mem0, keywords=True),
}
