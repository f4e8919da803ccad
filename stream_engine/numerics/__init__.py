"""Compiled building blocks that know nothing of streams: solvers, filters and feature maps."""
