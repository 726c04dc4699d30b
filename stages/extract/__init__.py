"""Extract: from readings and frames to samples."""
