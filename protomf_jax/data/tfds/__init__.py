"""TensorFlow Datasets, without TensorFlow."""
