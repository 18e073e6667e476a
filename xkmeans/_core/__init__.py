"""Arrays, metrics, exact sums and input checks: what every other layer stands on."""
