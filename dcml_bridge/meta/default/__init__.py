"""The default rule for a linear model. It weighs remembered environments by the evidence of each task."""
