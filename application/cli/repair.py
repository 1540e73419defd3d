"""Commands that repair one workflow, or many."""
