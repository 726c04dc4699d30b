"""Files with a row for each sample. `reader.py` turns the chunks of any format into tables of samples."""
