"""Every private name of TensorFlow or Keras that the package touches, and every patch."""
