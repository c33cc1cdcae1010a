"""The estimator whose cost is free of N.

Given a set's members, outsiders are independent, so all that matters is each member's chance of
being beaten by one of them. `normal`, `saddlepoint` and `lattice` each find the logarithm of that
chance, for one kind of law, with the same signature.
"""
