"""Pictures of a run, as one page."""
