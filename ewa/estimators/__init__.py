"""The scikit-learn face of the model: frames, labels, times and checks."""
