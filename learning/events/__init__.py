"""Turns the predictions of each source into events. The job's alarm feed and the record take the same way:

1. `evidence` makes runs of the rows that share a best guess, each with how sure the model is of it.
2. `decoder` keeps the runs whose evidence outweighs the cost of changing class.
3. `runs` joins those into events, and drops the ones that are too short.

The `Tracker` carries each source through these steps from batch to batch, and `quality` scores events against labels.
"""
