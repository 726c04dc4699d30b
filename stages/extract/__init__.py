"""Extract: turns readings and frames into samples, which it writes to the samples topic for Score.

`stage` runs one worker's share. `readings` cuts a stream's windows by the recipe that `recipes` settles, and `sources`
holds the windows that are still open. `frames` embeds pictures.
"""
