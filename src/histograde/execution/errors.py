"""Define the errors that are meant for users."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_LISTED = 25


class HistogradeError(Exception):
    """A HistogradeError refuses a request, with a message that names the cause and the cure."""


class SlideError(HistogradeError):
    """One slide cannot be used. The message leaves its name out, since it goes in that slide's row."""


class Problems:
    """Problems collects what is wrong with the input, so that one message can report all of it."""

    def __init__(self) -> None:
        self._by_kind: dict[str, list[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_kind)

    def add(self, message: str, kind: str = "") -> None:
        """Note a problem. Those of one `kind` are cut short together, so that a long run hides no other kind."""
        self._by_kind.setdefault(kind or message, []).append(message)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Note a refusal raised in the block, and carry on after it."""
        try:
            yield
        except HistogradeError as error:
            self.add(str(error))

    def take(self, kind: str) -> list[str]:
        """Remove and return the problems of one kind, which the caller can work round."""
        return self._by_kind.pop(kind, [])

    def lines(self) -> list[str]:
        lines = []
        for messages in self._by_kind.values():
            lines += messages[:MAX_LISTED]
            if len(messages) > MAX_LISTED:
                lines.append(f"... and {len(messages) - MAX_LISTED:,} more like that.")
        return lines

    def refuse_if_any(self) -> None:
        total, lines = sum(map(len, self._by_kind.values())), self.lines()
        if total == 1:
            raise HistogradeError(lines[0])
        if total:
            raise HistogradeError(f"{total:,} problems with the input:" + "".join(f"\n  - {line}" for line in lines))


def kind_of(value: object) -> str:
    """Name the type of a value that is refused."""
    return "None" if value is None else f"of type {type(value).__name__}"
