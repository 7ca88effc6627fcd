"""A module with ``save(plan, path, alongside)`` for each format, and what they share."""
