"""Judging a clustering, and choosing the number of clusters."""
