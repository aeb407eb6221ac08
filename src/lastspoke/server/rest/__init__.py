"""The routes for a backend, which take an API key."""
