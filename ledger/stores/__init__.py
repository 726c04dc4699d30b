"""A store for each of the stages' ports."""
