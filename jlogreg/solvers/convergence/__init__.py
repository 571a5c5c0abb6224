"""Whether a point is the optimum, and if not, why. Every solver faces the same test."""
