"""The results that the workflows return, as values and as HTML."""
