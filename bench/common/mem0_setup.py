"""Opens mem0 with our embedder, and with nothing that would use the network."""

import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from common.minilm import DIMENSIONS, Embed

SPACY_MODEL = "en_core_web_sm"


def has_keyword_search() -> bool:
    return all(find_spec(name) for name in ("fastembed", "spacy", SPACY_MODEL))


def open_mem0(
    folder: Path, embed: Embed, *, keywords: bool = False, postgres: str | None = None
) -> Any:
    """On its default store, Qdrant in this process, or on pgvector with exact search.

    Without `keywords` it behaves as `pip install mem0ai` does, and with them as when its `nlp` and
    `extras` extras are installed too.
    """
    os.environ.setdefault("MEM0_DIR", str(folder))  # or importing it makes ~/.mem0
    from mem0 import Memory
    from mem0.embeddings.base import EmbeddingBase
    from mem0.utils import spacy_models

    class Embedder(EmbeddingBase):
        def embed(self, text: str, memory_action: str | None = None) -> list[float]:
            return embed(text).tolist()

    logging.getLogger("mem0").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Payload indexes have no effect")
    # What it records when spaCy is not installed. It holds for the whole process.
    spacy_models._load_failed_full = spacy_models._load_failed_lemma = not keywords
    provider, config = "qdrant", {"path": str(folder / "qdrant")}
    if postgres:
        provider = "pgvector"
        config = {"connection_string": postgres, "collection_name": folder.name, "hnsw": False}
    # It insists on making these clients. One is replaced, and infer=False never calls the other.
    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    folder.mkdir(parents=True, exist_ok=True)
    memory = Memory.from_config(
        {
            "vector_store": {
                "provider": provider,
                "config": config | {"embedding_model_dims": DIMENSIONS},
            },
            "history_db_path": str(folder / "history.db"),
            "embedder": unused,
            "llm": unused,
        }
    )
    memory.embedding_model = Embedder()
    if not postgres:
        memory.vector_store._bm25_encoder = _bm25_encoder(folder) if keywords else False
    return memory


def close_mem0(memory: Any) -> None:
    store = memory.vector_store
    (store.client if hasattr(store, "client") else store.connection_pool).close()
    memory.close()


def _bm25_encoder(folder: Path) -> Any:
    """mem0's own choice, less the list of stop words that it would download.

    It gives the encoder only text from which spaCy has already removed stop words.
    """
    from fastembed import SparseTextEmbedding

    return SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(folder), stopwords=set())
