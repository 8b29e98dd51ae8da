"""One workflow for each verb. Each refuses what it can before it loads the model."""
