"""What a bad link does to Ethernet frames, as plain functions of frames and chance."""

import random
import struct
from collections import Counter
from dataclasses import dataclass

_UDP_OVER_IPV4 = struct.Struct("!12xHB8xB")
"""The EtherType, the IP version and header length, and the IP protocol."""
_PLAIN_UDP = (0x0800, 0x45, 17)
_UDP_PAYLOAD = 42
_WORD = 2


@dataclass(frozen=True)
class Damage:
    """The chance of each mishap, for each frame."""

    loss: float = 0
    reordering: float = 0
    duplication: float = 0
    corruption: float = 0


CLEAN = Damage()
DEAD = Damage(loss=1)


def swap_words(frame: bytes, chance: random.Random) -> bytes | None:
    """Exchange two words of a UDP payload, which changes the data and not its checksum."""
    places = range(_UDP_PAYLOAD, len(frame) - 1, _WORD)
    if len(places) < 2 or _UDP_OVER_IPV4.unpack_from(frame) != _PLAIN_UDP:
        return None
    one, other = (slice(place, place + _WORD) for place in chance.sample(places, 2))
    spoiled = bytearray(frame)
    spoiled[one], spoiled[other] = frame[other], frame[one]
    return bytes(spoiled) if spoiled != frame else None


def flip_bit(frame: bytes, chance: random.Random) -> bytes:
    spoiled = bytearray(frame)
    spoiled[chance.randrange(len(frame))] ^= 1 << chance.randrange(8)
    return bytes(spoiled)


class Direction:
    """One way along a link. `counts` says what has happened to its frames."""

    def __init__(self, seed: str) -> None:
        self.damage = CLEAN
        self.counts: Counter[str] = Counter()
        self.longest = 0
        self._chance = random.Random(seed)
        self._delayed: list[tuple[int, bytes]] = []

    def _happens(self, event: str, chance: float) -> bool:
        happens = self._chance.random() < chance
        self.counts[event] += happens
        return happens

    def carry(self, frame: bytes) -> list[bytes]:
        """The frames that come out as this one goes in."""
        damage = self.damage
        self.counts["frames"] += 1
        self.longest = max(self.longest, len(frame))
        if self._happens("lost", damage.loss):
            return []
        if self._happens("corrupted", damage.corruption):
            disguised = self._chance.random() < 0.5 and swap_words(frame, self._chance)
            self.counts["corrupted past the checksum"] += bool(disguised)
            frame = disguised or flip_bit(frame, self._chance)
        now = self.counts["frames"]
        for _ in range(1 + self._happens("duplicated", damage.duplication)):
            late = self._happens("reordered", damage.reordering)
            self._delayed.append((now + late * self._chance.randint(1, 16), frame))
        due = [frame for turn, frame in reversed(self._delayed) if turn <= now]
        self._delayed = [entry for entry in self._delayed if entry[0] > now]
        return due
