"""Running workers on Ray Data and Ray Tune. No other package imports Ray."""
