"""The `stream-engine` command."""
