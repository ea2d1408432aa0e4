"""How long to wait before the next attempt."""

import random

_FIRST_PAUSE = 1
_LONGEST_PAUSE = 30
_LONGEST_RETRY_AFTER = 3600


class Backoff:
    """Pauses double, up to the interval between readings. A longer Retry-After is honoured."""

    def __init__(self, interval: float) -> None:
        self._longest = min(_LONGEST_PAUSE, interval)
        self._pause: float = _FIRST_PAUSE

    def next_pause(self, retry_after: float | None) -> float:
        pause = min(self._pause, self._longest)
        self._pause = 2 * pause
        jittered = pause * random.uniform(0.8, 1)
        return max(jittered, min(retry_after or 0, _LONGEST_RETRY_AFTER))

    def reset(self) -> None:
        self._pause = _FIRST_PAUSE
