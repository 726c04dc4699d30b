"""A model and what it predicts. `task_model.TaskModel` is the chain of links; start there.

A link of that chain is one step of a prediction, and not a link between samples. `model.Model` is a version, with a
chain for each task. `scores` applies it to a graph of rows, and `predictor` to a user's data. `members` lists the small
classifiers in `softmax`, `forest` and `estimator`.
"""
