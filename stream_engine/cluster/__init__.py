"""The engine as a step of a Quix Streams application."""
