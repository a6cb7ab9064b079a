"""Ways to make a fairer classifier. `jobs/driver.py` runs any of them."""
