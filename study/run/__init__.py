"""Getting runs trained: packs, workers, and the coordinator that writes their results."""
