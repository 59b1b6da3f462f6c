"""Programs of one operation, or of very few: large ones to time, and small ones to record."""
