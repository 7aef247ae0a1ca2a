"""The archive that every model is saved in, and writing files safely."""
