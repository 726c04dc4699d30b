"""Stretches of time: what is kept of them, how they are shown, and how their labels reach windows."""
