"""Back ends, which run a model on prompts. `base` defines what one must offer."""
