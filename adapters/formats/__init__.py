"""How records are spelt: as nested JSON, as flat or long columns, or as line protocol."""
