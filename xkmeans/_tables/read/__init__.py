"""From a file or a frame to batches of Arrow columns (`opening`), and from those to blocks of float64 (`reader`)."""
