"""One recipe on many scans: a folder for each, one long table, and a report."""
