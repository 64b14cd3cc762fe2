"""What a results folder holds: plans, finished runs and weights."""
