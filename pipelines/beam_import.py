"""Loads Beam without the libraries that it would load unasked."""

import sys


def import_beam() -> None:
    """Import Beam with PyTorch hidden. Wherever that is installed, Beam loads it, which costs seconds and 600 MB."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import apache_beam.ml.inference.base  # noqa: F401
        finally:
            del sys.modules["torch"]
