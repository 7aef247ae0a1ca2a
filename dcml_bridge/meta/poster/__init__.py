"""The update of Chen, Shui, Han and Marchand (2023): its cost, its rule and its detectors of change."""
