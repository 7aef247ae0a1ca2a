"""What the samplers return, and how far it can be trusted."""
