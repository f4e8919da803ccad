"""Helpers shared by the tests of the engine, the adapters and the command line."""
