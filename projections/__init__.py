"""Read models, folded from events. Pure, and free of SQL."""
