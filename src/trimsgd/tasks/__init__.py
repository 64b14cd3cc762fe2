"""Tasks: a loss for each example, and the metrics that a run is scored by."""
