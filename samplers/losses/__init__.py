"""Losses: of one prediction, of a parameter, and as the samplers evaluate them."""
