"""Whole programs: the job, replay and the demo."""
