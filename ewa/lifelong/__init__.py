"""Algorithm 1 (EWA-LL), and its theory."""
