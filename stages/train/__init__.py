"""Train: fits a stream's next version, and publishes it."""
