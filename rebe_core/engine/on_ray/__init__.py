"""The executor that runs workers on Ray Data and Ray Tune. No other package imports Ray."""
