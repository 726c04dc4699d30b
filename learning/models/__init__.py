"""A model and what it predicts. `task_model.TaskModel` is the chain of links; start there."""
