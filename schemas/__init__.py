"""Records, their codecs, and settings."""
