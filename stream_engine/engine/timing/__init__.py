"""From the times of ticks to steps: the clock of `--every auto`, and bars."""
