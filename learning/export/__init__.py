"""A model version in a form that runs without labelsieve."""
