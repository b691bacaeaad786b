"""What people look at: plots, heatmaps and pages that open offline."""
