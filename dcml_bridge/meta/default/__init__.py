"""The default rule, which needs no constants: it weighs remembered environments by the evidence of each task."""
