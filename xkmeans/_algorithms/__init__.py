"""The fit: seeding, Lloyd descent and refinement, written once for every backend."""
