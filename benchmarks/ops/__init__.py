"""A suite of single ops and small graphs."""
