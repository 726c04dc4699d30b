"""Importing this sets up a worker's log. It must come before Beam, which warns of cloud packages on import."""

import logging

_handler = logging.StreamHandler()
# Flink reports a failed bundle itself.
_handler.addFilter(logging.Filter("labelsieve"))
logging.basicConfig(format="%(levelname)s: %(message)s", handlers=[_handler])
