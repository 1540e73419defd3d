"""What a workflow is: the builder, and the plan it compiles to."""
