"""The engine as a stateful Quix Streams step. Quix and Kafka own partitions, rebalancing and recovery."""

import warnings

from ..errors import needs_extra

# One of the packages under Quix insists on showing a deprecation that is of no concern to a user.
with needs_extra("cluster", "A cluster"), warnings.catch_warnings(record=True):
    import quixstreams  # noqa: F401

from .step import forecast

__all__ = ["forecast"]
