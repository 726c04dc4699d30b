"""Topics, the ledger, files and vendors: everything that does I/O."""
