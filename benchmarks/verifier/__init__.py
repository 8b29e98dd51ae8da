"""The read-out, `auto` and the out-of-domain guard, against their targets."""
