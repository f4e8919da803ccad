"""The page that `backtest --report` writes."""
