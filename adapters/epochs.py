"""Tells a count since 1970, and its unit, from a plain number used as a clock."""

_EARLIEST = 315_532_800  # 1980
_LATEST = 4_102_444_800  # 2100


def epoch_unit(number: float) -> int | None:
    """Nanoseconds in one unit, if the number is a plausible date in s, ms, µs or ns."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if _EARLIEST * per_second <= number < _LATEST * per_second:
            return 10**9 // per_second
    return None
