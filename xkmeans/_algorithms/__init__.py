"""Seeding, Lloyd's descent, the search and mini-batches, each written once for every backend."""
