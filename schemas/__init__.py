"""The types that all other layers share: records, their codecs, limits and settings.

`records.py` has the topics' records as users see them. `codecs/` turns their bytes into the `elements.py` that flow
through the job, in which samples are the Arrow batches of `samples.py`. `settings.py` gathers every setting.
"""
