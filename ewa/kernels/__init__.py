"""The Chebyshev, Gram and factorisation code that the paper's learners and the estimators share."""
