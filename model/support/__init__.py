"""What every other folder uses: errors, limits, labels, text files and parallel pieces."""
