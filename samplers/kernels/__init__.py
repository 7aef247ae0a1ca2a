"""Small kernels that the samplers share: the random generator, linear algebra, blocks of lanes, and the thread pool."""
