"""From a table with names and units to a matrix, and from a clustering of that matrix back to the table."""
