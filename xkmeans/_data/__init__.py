"""Where the rows live. Each source maps a function over its blocks; none knows any k-means."""
