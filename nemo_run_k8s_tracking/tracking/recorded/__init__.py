"""A recorder as one more source, for every kind of job."""
