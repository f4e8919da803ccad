"""Backtests, and their reports."""
