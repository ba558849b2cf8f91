"""Text: classification, translation and language modelling."""
