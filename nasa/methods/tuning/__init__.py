"""What the methods that tune heads share: probing, head selection, checkpoints and the harm check."""
