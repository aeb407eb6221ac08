"""The provider-neutral message, its stored form and its size. No I/O."""
