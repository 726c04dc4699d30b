"""Ways to pick the samples that are worth a label.

`protocol` says what a strategy is, and `registry` finds one by name. `auto` is the default, `sfm` and `typicality` are
the two papers', and `baselines` are to compare with. The other modules are their tools.
"""
