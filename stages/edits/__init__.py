"""What commands change. Each change is journalled, and applied in the same way after a restore."""
