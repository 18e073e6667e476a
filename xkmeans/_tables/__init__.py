"""From a table with names and units to a matrix, and from a clustering of that matrix back to the table.

`api.cluster_table` takes a table through three folders, each of which imports only those before it:

- `read`: a file or a frame becomes *batches* of Arrow columns, and those become *blocks* of float64. A block has
  one row for each column of the table, so that a column's values lie together.
- `encode`: the columns are chosen, and blocks become the scaled matrix that is clustered.
- `report`: the clusters become profiles, text, pictures and files.
"""
