"""Forecasting windows over one series or many."""
