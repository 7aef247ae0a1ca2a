"""The default rule for a model that is not linear. It asks of a base learner only its weights and their loss."""
