"""One module per format of the ledger."""
