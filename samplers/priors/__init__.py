"""The priors, their exact draws, and the coordinates in which the moves see them."""
