"""The asyncio pipeline that carries batches from sources, through the engine, to sinks; and whole jobs."""
