"""Lets `python -m labelsieve.cli` run the `labelsieve` program."""

from .main import main

main()
