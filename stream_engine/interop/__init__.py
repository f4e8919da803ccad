"""Data frames in and out; our models in river, and river's in the engine."""
