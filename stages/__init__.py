"""What the job does with samples, answers and edits. The ledger implements `ports`."""
