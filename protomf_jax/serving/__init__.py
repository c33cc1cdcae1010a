"""What `Recommender` is made of: new users, the terms of a score, and diagnostics."""
