"""Turns JSON messages into batches, the same way for every transport."""
