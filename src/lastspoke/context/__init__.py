"""What a model sees: chosen within a budget, repaired, and explained. No I/O."""
