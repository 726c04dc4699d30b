"""The rules for classes, labels, votes, requests, budgets and audits. Nothing here does I/O."""
