"""Search over one user's past, in the process, with no language model."""
