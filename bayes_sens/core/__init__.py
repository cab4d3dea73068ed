"""What every part shares: columns, strata, regressions, the Problem and its geometry, and display."""
