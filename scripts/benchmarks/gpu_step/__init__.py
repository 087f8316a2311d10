"""The GPU path's cohort step, on a GPU machine that has JAX but no TensorFlow."""
