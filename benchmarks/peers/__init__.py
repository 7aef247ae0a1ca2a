"""The same jobs done by other libraries, each with its best settings."""
