"""Regions over time: their pixels, their table, and their response."""
