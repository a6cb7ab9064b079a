"""The executors, which run workers in this process or on Ray, and the work that jobs give them."""
