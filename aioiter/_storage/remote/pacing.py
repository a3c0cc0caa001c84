"""How many requests may be in flight, and when one counts as a straggler. This does no I/O, and reads no clock."""

from __future__ import annotations

_HALVING_SECONDS = 0.2  # Requests that were sent together are refused together, and that is one signal.
_SPARE_COPIES, _COPIES_A_REQUEST = 16.0, 0.05


class Pacing:
    """The depth halves when the server throttles, and creeps back up."""

    def __init__(self, most: int) -> None:
        self._most, self.depth = most, float(most)
        self._halved_at = self._paused_until = float("-inf")
        self._usual_seconds: dict[int, float] = {}  # By the rough size of the request.
        self._copies = _SPARE_COPIES

    def has_room(self, in_flight: int, now: float) -> bool:
        return in_flight < int(self.depth) and not self.is_paused(now)

    def is_paused(self, now: float) -> bool:
        return now < self._paused_until

    def succeeded(self, nbytes: int, seconds: float) -> None:
        usual = self._usual_seconds.get(size := _rough_size(nbytes), seconds)
        self._usual_seconds[size] = usual + (seconds - usual) / 16
        self.depth = min(self.depth + 4 / self.depth, self._most)
        self._copies = min(self._copies + _COPIES_A_REQUEST, _SPARE_COPIES)

    def throttled(self, now: float, pause: float) -> None:
        self._paused_until = max(self._paused_until, now + pause)
        if now - self._halved_at > _HALVING_SECONDS:
            self._halved_at, self.depth = now, max(self.depth / 2, 1)

    def should_copy(self, nbytes: int, seconds: float) -> bool:
        """Whether to send again a request that has run this long. Copies are rationed, lest they add to an overload."""
        is_late = seconds > 2 * self._usual_seconds.get(_rough_size(nbytes), 0.5) + 0.04
        if is_late and self._copies >= 1 and self.depth > self._most / 2:
            self._copies -= 1
            return True
        return False


def _rough_size(nbytes: int) -> int:
    return max(nbytes.bit_length(), 17) // 2
