"""Beyond the most probable image: error bars, samples, the evidence, and marginalising over what is uncertain."""
