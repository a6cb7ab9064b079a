"""The public functions. Each joins the stages of one command."""
