"""Score: predicts every row of a shard, and shortlists what Decide needs to see.

`stage` says when a shard commits. Each commit is a `work.ShardWork`, which keeps track of records and events, and has a
`scorer.Scorer` predict the rows. A row is one sample, and a piece is the rows of one stream and batch that came from
one partition in one poll.
"""
