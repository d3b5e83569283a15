"""All that touches the internals of numba: the type of lanes, their loads and stores, and the cache."""
