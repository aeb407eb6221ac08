"""Room for more than should be held in memory."""

import marshal
import tempfile
from collections.abc import Iterator
from typing import IO, Any, Self

_IN_MEMORY = 8 * 1024 * 1024
_LENGTH = 8


def scratch_file() -> IO[bytes]:
    """On disk it has no name, so nobody else can open it and no crash leaves it behind."""
    return tempfile.SpooledTemporaryFile(_IN_MEMORY)


class Spool:
    """Plain values. All are added before any is read."""

    def __init__(self) -> None:
        self._file, self._size = scratch_file(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        offset = 0
        while offset < self._size:
            value, offset = self.read(offset), self._file.tell()
            yield value

    def add(self, value: Any) -> int:
        """Gives the offset to read it from."""
        packed, offset = marshal.dumps(value), self._size
        self._size += self._file.write(len(packed).to_bytes(_LENGTH) + packed)
        return offset

    def read(self, offset: int) -> Any:
        self._file.seek(offset)
        return marshal.loads(self._file.read(int.from_bytes(self._file.read(_LENGTH))))

    def clear(self) -> None:
        self._size = self._file.seek(0)

    def close(self) -> None:
        self._file.close()
