"""MQTT 3.1.1 and 5, as a source and as a sink."""
