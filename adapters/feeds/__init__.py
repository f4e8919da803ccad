"""Websocket feeds: the exchanges' trades and quotes, and any JSON."""
