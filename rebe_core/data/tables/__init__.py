"""Reading a user's table, in whatever form it was saved."""
