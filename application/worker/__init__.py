"""The worker: it claims runs, runs their handlers, and records what those did."""
