"""Phrases that many messages share."""

from collections.abc import Iterable


def quoted(names: Iterable[str], most: int = 12) -> str:
    """Names from users' data, safe to print on one line."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
