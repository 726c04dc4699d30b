"""Samples as the maths holds them, and how state is stored.

`rows` is a batch as arrays, `marks` its sets of classes, `scaling` brings its features to one size, and `validation`
settles their width. `sharding` says which shard a sample belongs to. `storage` packs state for the ledger, and
`segments` keeps large buffers in parts that are stored once.
"""
