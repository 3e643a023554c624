"""What is in a collection: its map, groups, copies, outliers and doubtful labels."""
