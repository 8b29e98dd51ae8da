"""Wrong answers for QA rows."""
