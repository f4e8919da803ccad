"""The forecaster: its stages, and the step that joins them."""
