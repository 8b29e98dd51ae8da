"""Turning items into tokens: chat templates, label tokens and truncation."""
