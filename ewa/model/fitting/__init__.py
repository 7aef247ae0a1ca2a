"""What a refresh fits again: the indices, the variances, the drift and the outliers."""
