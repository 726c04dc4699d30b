"""Links between samples, and what they say about classes.

`graph` finds the edges, and `recent` lets them reach earlier batches. Neighbours then count twice: `context` makes
features of theirs for the members, and `propagation` passes their probabilities along the edges, weighted by the
`cooccurrence` of classes. `jumps` finds the rows that should not follow their neighbours.
"""
