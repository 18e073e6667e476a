"""The public functions and classes: they check their arguments, open the table, and call the algorithms."""
