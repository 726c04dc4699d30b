"""Tables with named columns, in front of a learner that takes rows of numbers.

`tables` groups a batch by its columns, `stream_columns` finds the columns of each task, and `task_columns` turns the
rows into vectors of one width. Those vectors are what is stored. Each model then has a `preparation` of its own, which
fills their gaps and keeps the categories in use.

A *slot* is here one place in such a vector that is kept for a column of categories. It is not a worker's slot.
"""
