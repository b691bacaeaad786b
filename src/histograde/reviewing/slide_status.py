"""Work out a slide's review status, and its reviewed grade, from its readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from histograde.reviewing.database import SavedReading

# Each of the last three gives the slide a grade, or excludes it.
State = Literal["open", "disputed", "reviewed", "agreed", "settled"]


@dataclass(frozen=True, slots=True)
class SlideStatus:
    state: State = "open"
    readings: tuple[SavedReading, ...] = ()  # every one, oldest first
    opinions: tuple[SavedReading, ...] = ()  # each person's last, of those that count
    deciding: tuple[SavedReading, ...] = ()

    @property
    def grade(self) -> str | None:
        return self.deciding[0].grade if self.deciding else None

    @property
    def is_excluded(self) -> bool:
        return bool(self.deciding) and self.grade is None

    @property
    def gleason_score(self) -> str | None:
        """Return the agreed score. Readers who write 4+5 and 5+4 agree on the grade group, but give no one score."""
        scores = {reading.gleason_score for reading in self.deciding}
        return scores.pop() if len(scores) == 1 else None

    def last_by(self, name: str) -> SavedReading | None:
        return next((each for each in reversed(self.readings) if each.name == name and each.kind != "consensus"), None)


def status_of(readings: Sequence[SavedReading], blind_readers: Mapping[str, str]) -> SlideStatus:
    """Return the status that these readings give a slide. `blind_readers` says when each reader joined."""
    last = {reading.name: reading for reading in readings if reading.kind != "consensus"}
    counted = _counted([reading for reading in readings if reading.kind == "blind"], blind_readers)
    opinions = tuple(reading for reading in last.values() if reading in counted or reading.kind != "blind")
    settlements = tuple(reading for reading in readings if reading.kind == "consensus")
    if settlements:
        return SlideStatus("settled", tuple(readings), opinions, settlements[-1:])
    if len({reading.grade for reading in opinions}) != 1:
        return SlideStatus("disputed" if opinions else "open", tuple(readings), opinions)
    return SlideStatus("agreed" if len(opinions) > 1 else "reviewed", tuple(readings), opinions, opinions)


def _counted(blind: Sequence[SavedReading], joined: Mapping[str, str]) -> Sequence[SavedReading]:
    """Return the blind readings that count: none until all readers have read. One who joins later undoes nothing."""
    for end in range(len(blind), 0, -1):
        awaited = joined.keys() - {reading.name for reading in blind[:end]}
        if all(joined[name] > blind[end - 1].at for name in awaited):
            return blind[:end]
    return ()
