"""Rewriting a corpus in longer sentences, as the paper's appendix A does."""
