"""The sentence embedder: a quantised MiniLM, run by onnxruntime on one thread."""

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from lastspoke.errors import ModelError
from lastspoke.process import PerProcess

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_MOST_TOKENS = 256
_MOST_CHARS = 4000  # more than 256 tokens ever need
_RETRY_SECONDS = 300

logger = logging.getLogger("lastspoke")


class Embedder(PerProcess):
    """Loads at first use. If the files have to be downloaded, nobody is kept waiting."""

    producer = "minilm-l6-q8/1"  # stored with each vector; change it if vectors would differ

    def __init__(self) -> None:
        self._model: Callable[[str], bytes] | None = None
        self._failed_at: float | None = None
        super().__init__()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._download: threading.Thread | None = None

    @property
    def downloading(self) -> bool:
        return bool(self._download and self._download.is_alive())

    def ready(self) -> bool:
        """Loads the model if its files are here, and otherwise starts to fetch them."""
        with self._lock:
            resting = self._failed_at and time.monotonic() < self._failed_at + _RETRY_SECONDS
            if self._model is None and not resting and not self.downloading:
                try:
                    if paths := _cached():
                        self._model = _load(*paths)
                    else:
                        self._download = threading.Thread(
                            target=self._fetch, name="lastspoke-download", daemon=True
                        )
                        self._download.start()
                except Exception as error:
                    self._give_up(ModelError(f"Cannot load the embedder ({_first_line(error)})."))
            return self._model is not None

    def embed(self, text: str) -> bytes:
        """One signed byte for each dimension. Only the direction means anything."""
        assert self._model is not None
        return self._model(text)

    def _fetch(self) -> None:
        try:
            download()
        except ModelError as error:
            self._give_up(error)

    def _give_up(self, error: ModelError) -> None:
        if self._failed_at is None:
            logger.warning(
                "%s Recall uses keywords alone until it is there, and then catches up. Fetch it "
                "with `lastspoke download`, or pass embedder=None.",
                error,
            )
        self._failed_at = time.monotonic()


def download(*, force: bool = False) -> str:
    """Fetches the files into the Hugging Face cache, showing progress. Returns their folder."""
    try:
        paths = None if force else _cached()
        if not paths:
            hub = _hub()
            # The download retries an unreachable hub for half a minute, warning each time.
            url = hub.hf_hub_url(DEFAULT_EMBEDDER, _FILES[0], revision=_REVISION)
            hub.get_hf_file_metadata(url, timeout=10)
            paths = [
                hub.hf_hub_download(
                    DEFAULT_EMBEDDER, name, revision=_REVISION, force_download=force
                )
                for name in _FILES
            ]
    except Exception as error:
        raise ModelError(f"Cannot download {DEFAULT_EMBEDDER} ({_first_line(error)}).") from error
    return os.path.dirname(paths[0])


def _hub() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    return huggingface_hub


def _cached() -> list[str] | None:
    look = _hub().try_to_load_from_cache
    paths = [look(DEFAULT_EMBEDDER, name, revision=_REVISION) for name in _FILES]
    return paths if all(isinstance(path, str) for path in paths) else None


def _load(tokenizer_path: str, model_path: str) -> Callable[[str], bytes]:
    # Official builds report to their maker unless this is set before they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import numpy as np
    import onnxruntime
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(tokenizer_path).compile()
    truncation = tokenizers.Truncation(_MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options, providers=["CPUExecutionProvider"])

    # One text at a time: a quantised model's output depends on the rest of its batch.
    def embed(text: str) -> bytes:
        text = text[:_MOST_CHARS].encode(errors="replace").decode()
        ids = np.array([tokenizer.encode(text, padding=None, truncation=truncation).ids], np.int64)
        masks = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, {"input_ids": ids, **masks})[0][0].mean(axis=0)
        return bytes(np.rint(mean * (127 / np.abs(mean).max())).astype(np.int8))

    return embed


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


default_embedder = Embedder()  # one copy of the model serves every memory in the process
