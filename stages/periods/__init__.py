"""Stretches of time: what is kept of them, how they are shown, and how their labels reach windows.

A stretch is the time around a pick that its request shows: `stretches` chooses it, and `showing` draws it from the
`chunks` that are `kept`. `windows` and `covers` compare samples with the periods that people have marked, and
`recutting` gives those periods new windows when the recipe changes.
"""
