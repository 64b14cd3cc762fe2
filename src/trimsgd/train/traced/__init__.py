"""Packs of any module, from a trace of the operations that the plain loop runs for one batch."""
