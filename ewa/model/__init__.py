"""The model behind the estimators. Several structures learn the same rows, and EWA weighs their forecasts.

Given its indices, each structure is a Gaussian linear model with common coefficients and a deviation for each task.
A row updates it exactly. At row counts that grow geometrically, a *refresh* fits the scaling, indices and variances
again, so that the work stays in proportion to the rows.
"""
