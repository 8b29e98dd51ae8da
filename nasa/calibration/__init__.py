"""From logits to probabilities and decisions."""
