"""What the commands, the report and the exporter read."""
