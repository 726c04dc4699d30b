"""The database under the ledger, which is SQLite or PostgreSQL.

`tables` has today's schema, and `migrations` brings an older ledger up to it. `connections` opens transactions.
"""
