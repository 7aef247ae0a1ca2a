"""Base learners: each fits the weights of a linear model to one task, pulled towards phi."""
