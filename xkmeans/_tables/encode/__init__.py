"""Which columns are used (`scan`), and how their values become the matrix that is clustered (`encoder`)."""
