"""How records are spelt: as nested JSON, or as flat columns."""
