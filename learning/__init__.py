"""The maths: arrays in, arrays out. `docs/methods.md` explains the methods.

The stages call three things here:
    `models.scores.Scores` predicts a batch, and `events.tracker.Tracker` makes events of the predictions.
    `selection.select.select` picks the samples to ask about.
    `train.fit` makes the next model version of the labels.

Words that the whole folder uses:
    row: A sample's number in a batch or graph, which may hold several tasks.
    place: Its number among the rows of its own task. `Rows.members[task][place]` is its row.
    position: Its number among the candidates that a strategy is offered.
    key: The 64-bit hash of an id or a name.
    block: A named (rows, width) matrix: the rows' own features, or a summary of their neighbours'.
    view: Which of a row's neighbours a prediction reads: none, the earlier ones, or all.
    marks: A multi-label task's labels, as (rows, classes) of PRESENT, ABSENT or UNKNOWN.
    belief: A row's probabilities once its neighbours' have been propagated to it.
"""
