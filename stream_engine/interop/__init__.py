"""Our models in river, and river's in the engine."""
