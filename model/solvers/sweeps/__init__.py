"""A fixed number of backups, for planners that look ahead."""
