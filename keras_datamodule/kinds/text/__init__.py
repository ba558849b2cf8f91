"""Text: classification, tagging, translation, chat, and causal and masked language models."""
