"""Streaming active learning: buy labels only for the samples that teach the most."""
