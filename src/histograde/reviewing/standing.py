"""What a slide's readings add up to."""

from collections.abc import Collection, Sequence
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


def standing_of(readings: Sequence[Reading], blind_readers: Collection[str]) -> Standing:
    """Blind readings count, and are shown, only once every one of `blind_readers` has given theirs."""
    last = {reading.name: reading for reading in readings if reading.kind != "consensus"}
    all_read = all(name in last for name in blind_readers)
    opinions = tuple(reading for reading in last.values() if all_read or reading.kind != "blind")
    settlements = tuple(reading for reading in readings if reading.kind == "consensus")
    if settlements:
        return Standing("settled", tuple(readings), opinions, settlements[-1:])
    if len({reading.grade for reading in opinions}) != 1:
        return Standing("disputed" if opinions else "open", tuple(readings), opinions)
    return Standing("agreed" if len(opinions) > 1 else "reviewed", tuple(readings), opinions, opinions)
