"""Decide: takes in answers and shortlists, and buys labels."""
