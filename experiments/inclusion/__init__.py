"""The ways of raising a group's exposure, and the price of the one that the package ships."""
