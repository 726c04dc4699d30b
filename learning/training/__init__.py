"""From labels to the next model version.

`state` keeps each task's `training_set` between fits. `new_labels` judges the last model on the labels that have come
since, which may show `drift`. `task_fit` then fits the next, with `held_out` labels to choose its mixture.
`label_errors` and `contradictions` look for wrong labels.
"""
