"""Alerts: rules, the detectors that judge a key's records by them, and the events that follow."""
