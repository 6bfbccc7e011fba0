"""Output on its way to the server."""

from collections.abc import Iterator

from clustermgr.core.messages import OUTPUT_KEPT_BYTES


class _Span:
    """Consecutive bytes of a stream."""

    def __init__(self) -> None:
        self.start = 0
        self.data = bytearray()

    def add(self, offset: int, data: bytes) -> None:
        if offset != self.start + len(self.data):
            self.start, self.data = offset, bytearray()
        self.data += data

    def drop_before(self, offset: int) -> None:
        if (count := min(offset - self.start, len(self.data))) > 0:
            del self.data[:count]
            self.start += count


class Backlog:
    """What the server has yet to get of one stream, less the middle that it would not keep.

    So however much a job prints, and however long the server is away, this stays bounded.
    """

    def __init__(self) -> None:
        self.end = 0
        self._head, self._tail = _Span(), _Span()

    def __len__(self) -> int:
        return len(self._head.data) + len(self._tail.data)

    def add(self, offset: int, data: bytes) -> None:
        """Take the next piece. What it repeats is skipped."""
        if offset < self.end:
            offset, data = self.end, data[self.end - offset :]
        if not data:
            return
        self.end = offset + len(data)
        in_head = max(0, OUTPUT_KEPT_BYTES - offset)
        if in_head:
            self._head.add(offset, data[:in_head])
        if in_head < len(data):
            self._tail.add(offset + in_head, data[in_head:])
            self._tail.drop_before(self.end - OUTPUT_KEPT_BYTES)

    def drop_before(self, offset: int) -> None:
        self._head.drop_before(offset)
        self._tail.drop_before(offset)

    def pieces(
        self, after: int = 0, limit: int = 2 * OUTPUT_KEPT_BYTES
    ) -> Iterator[tuple[int, bytes]]:
        """The offset and bytes of each unbroken piece from `after` on, `limit` bytes in all."""
        for span in (self._head, self._tail):
            skip = max(0, after - span.start)
            if data := bytes(span.data[skip : skip + limit]):
                limit -= len(data)
                yield span.start + skip, data
