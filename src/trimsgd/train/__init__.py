"""The trainer: the plain loop, the faster routes, and what they share."""
