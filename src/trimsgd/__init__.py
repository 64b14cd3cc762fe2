"""The shared trainer and its methods."""
