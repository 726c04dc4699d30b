"""Turns the predictions of each source into events: runs of one class, or of unknown."""
