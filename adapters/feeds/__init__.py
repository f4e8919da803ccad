"""Websocket feeds: the exchanges' trades, and any JSON."""
