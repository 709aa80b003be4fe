"""Cutting bytes into lines, and putting names before them. No I/O."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ..model import Chunk, Origin
from ..model.errors import UsageError

LONGEST_LINE = 1 << 20
_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")


def split(data: bytes) -> list[bytes]:
    """Split after each newline and nowhere else; `bytes.splitlines` would split at `\\r` too."""
    return io.BytesIO(data).readlines()


class Splitter:
    """Takes bytes cut anywhere, and gives them back cut at line ends."""

    def __init__(self) -> None:
        self._held = b""
        self._in_progress_bar = False

    @property
    def held(self) -> bytes:
        return self._held

    def feed(self, data: bytes) -> bytes:
        """Return the lines that are now whole, and the start of one that has grown too long to hold."""
        cut = data.rfind(b"\n") + 1
        if cut:
            whole, self._held, self._in_progress_bar = self._held + data[:cut], data[cut:], False
        else:
            whole, self._held = b"", self._held + data
        return whole + self._release() if len(self._held) >= LONGEST_LINE else whole

    def progress(self) -> bytes:
        """Return the unfinished line if it is a progress bar, whose newline may be hours away."""
        self._in_progress_bar = self._in_progress_bar or b"\r" in self._held
        return self._release() if self._in_progress_bar else b""

    def flush(self) -> bytes:
        rest, self._held = self._held, b""
        return rest

    def _release(self) -> bytes:
        unfinished = _UNFINISHED_CHARACTER.search(self._held[-3:])
        cut = len(self._held) - (len(unfinished[0]) if unfinished else 0)
        released, self._held = self._held[:cut], self._held[cut:]
        return released


class Grep:
    """Picks the lines of one stream that match. Once a piece has matched, the rest of its line follows."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._in_match = False

    def __call__(self, piece: bytes) -> bool:
        keep = self._in_match or bool(self._pattern.search(piece.decode(errors="replace").removesuffix("\n")))
        self._in_match = keep and not piece.endswith(b"\n")
        return keep


def matching(chunks: Iterable[Chunk], pattern: re.Pattern[str]) -> Iterator[Chunk]:
    greps: dict[Origin, Grep] = defaultdict(lambda: Grep(pattern))
    for chunk in chunks:
        if data := b"".join(line for line in split(chunk.data) if greps[chunk.origin](line)):
            yield Chunk(chunk.origin, data)


def compile_pattern(text: str, option: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise UsageError(f"{option} is not a regular expression ({error}); escape special characters with \\") from None


def node_prefix(origin: Origin) -> bytes:
    return f"({origin.node}) ".encode() if origin.node else b""


def pod_prefix(origin: Origin) -> bytes:
    return f"[pod/{origin.pod}/{origin.container}] ".encode()


def no_prefix(origin: Origin) -> bytes:
    return b""


class Printer:
    """Joins the chunks of many streams into one text, with a prefix at the start of each line.

    With `separate`, a line that one stream left unfinished is closed before another's begins.
    """

    def __init__(self, prefix: Callable[[Origin], bytes], separate: bool = True) -> None:
        self._prefix = prefix
        self._separate = separate
        self._unfinished: Origin | None = None

    def render(self, chunk: Chunk) -> bytes:
        data, prefix = chunk.data, self._prefix(chunk.origin)
        start = prefix
        if self._unfinished == chunk.origin:
            start = b""
        elif self._unfinished and self._separate:
            start = b"\n" + prefix
        finished = data.endswith(b"\n")
        self._unfinished = None if finished else chunk.origin
        if prefix:
            data = data.replace(b"\n", b"\n" + prefix)
            data = data[: -len(prefix)] if finished else data
        return start + data
