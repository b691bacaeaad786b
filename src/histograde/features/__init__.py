"""A slide to its bag of vectors, and the files and cache that hold bags."""
