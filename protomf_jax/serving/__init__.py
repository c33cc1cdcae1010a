"""What `Recommender` is made of: lists, new users and the terms of a score."""
