"""A delta as a PEFT adapter or a merged checkpoint, for other servers."""
