"""Algorithm 1 (EWA-LL)."""
