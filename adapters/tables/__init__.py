"""Decides what the columns of a CSV or Parquet file mean, as SQL for DuckDB to run."""
