"""The ledger: the one source of truth for what was read, asked, answered, spent and learnt.

`database` has its tables and connections. `stores` implements the stages' ports, and `stores.streams` and
`stores.shards` run their transactions. `ledger.Ledger` and `queries` serve all who only read.
"""
