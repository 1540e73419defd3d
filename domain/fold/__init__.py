"""What a run is now, folded from its events."""
