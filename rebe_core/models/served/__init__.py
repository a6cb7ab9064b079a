"""Models on a server, and the HTTP APIs that score with them."""
