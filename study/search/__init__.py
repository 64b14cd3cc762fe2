"""Which runs a cell needs next: a pure function of the plan and of the results in the ledger."""
