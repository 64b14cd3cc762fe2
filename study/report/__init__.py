"""A study's results, written for people."""
