"""Who is in this picture: features, matchers, calibration, galleries and evaluation."""
