"""Products on a CPU that skip the zeros of one factor."""
