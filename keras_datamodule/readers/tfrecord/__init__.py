"""TFRecord files, and the protocol buffers in them."""
