"""What a slide's readings add up to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from histograde.reviewing.store import Reading

# Each of the last three gives the slide a grade, or excludes it.
State = Literal["open", "disputed", "reviewed", "agreed", "settled"]


@dataclass(frozen=True, slots=True)
class Standing:
    state: State = "open"
    readings: tuple[Reading, ...] = ()  # every one, oldest first
    opinions: tuple[Reading, ...] = ()  # each person's last, of those that count
    deciding: tuple[Reading, ...] = ()

    @property
    def grade(self) -> str | None:
        return self.deciding[0].grade if self.deciding else None

    @property
    def is_excluded(self) -> bool:
        return bool(self.deciding) and self.grade is None

    @property
    def gleason_score(self) -> str | None:
        """Readers who write 4+5 and 5+4 agree on the grade group, but leave the score open."""
        scores = {reading.gleason_score for reading in self.deciding}
        return scores.pop() if len(scores) == 1 else None

    def last_by(self, name: str) -> Reading | None:
        return next((each for each in reversed(self.readings) if each.name == name and each.kind != "consensus"), None)


def standing_of(readings: Sequence[Reading], blind_readers: Mapping[str, str]) -> Standing:
    """`blind_readers` says when each of them joined."""
    last = {reading.name: reading for reading in readings if reading.kind != "consensus"}
    counted = _counted([reading for reading in readings if reading.kind == "blind"], blind_readers)
    opinions = tuple(reading for reading in last.values() if reading in counted or reading.kind != "blind")
    settlements = tuple(reading for reading in readings if reading.kind == "consensus")
    if settlements:
        return Standing("settled", tuple(readings), opinions, settlements[-1:])
    if len({reading.grade for reading in opinions}) != 1:
        return Standing("disputed" if opinions else "open", tuple(readings), opinions)
    return Standing("agreed" if len(opinions) > 1 else "reviewed", tuple(readings), opinions, opinions)


def _counted(blind: Sequence[Reading], joined: Mapping[str, str]) -> Sequence[Reading]:
    """Blind readings count, and are shown, once every reader has given theirs. One who joins later undoes nothing."""
    for end in range(len(blind), 0, -1):
        awaited = joined.keys() - {reading.name for reading in blind[:end]}
        if all(joined[name] > blind[end - 1].at for name in awaited):
            return blind[:end]
    return ()
