"""Where files are, on this machine or in an object store, and how their bytes become lines of text."""
