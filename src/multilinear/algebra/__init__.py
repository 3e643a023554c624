"""Array arithmetic on data that is already in memory."""
