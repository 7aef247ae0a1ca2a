"""The estimators as users and scikit-learn meet them. The statistics are in `ewa.model`."""
