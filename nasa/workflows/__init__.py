"""One workflow for each command. Each checks its input before it loads the model."""
