"""The engine's calls, a file for each group."""
