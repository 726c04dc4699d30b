"""Tables with named columns, in front of a learner that takes rows of numbers."""
