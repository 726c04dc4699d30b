"""A store for each of the stages' ports. `stages/ports.py` says what their methods do."""
