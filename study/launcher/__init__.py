"""Bringing a study from its space to its report."""
