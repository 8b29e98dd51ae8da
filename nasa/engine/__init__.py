"""Loading a checkpoint and running prompts through it. Scoring, tuning and deciding share this one path."""
