"""What is derived from the log, off the request path, and the worker that derives it."""
