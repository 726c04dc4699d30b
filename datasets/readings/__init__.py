"""Files with a row for each sensor reading. `reader.py` gives them back by source, in the order of time."""
