"""A memory of scores that stays within a budget of bytes."""

MOST_BYTES = 50_000_000
_BYTES_AN_ENTRY = 300  # beside its arrays


class Memory[Key, Value](dict[Key, Value]):
    """A dictionary that starts afresh when it is full. Threads may share it.

    `functools.lru_cache` would not do: it counts entries and not bytes, and cannot score its misses in one batch.
    """

    _n_bytes = 0

    def keep(self, entries: dict[Key, Value], bytes_each: int) -> None:
        """Add some entries, whose arrays take about this many bytes each."""
        n_bytes = len(entries) * (bytes_each + _BYTES_AN_ENTRY)
        self._n_bytes += n_bytes
        if self._n_bytes > MOST_BYTES:
            self.clear()
            self._n_bytes = n_bytes
        self.update(entries)
