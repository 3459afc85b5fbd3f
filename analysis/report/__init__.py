"""The report and the printed summary."""
