"""Loading, injecting and saving, which are the same for every framework. Not public."""
