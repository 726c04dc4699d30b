"""Score: predicts every row of a shard, and shortlists what Decide needs to see."""
