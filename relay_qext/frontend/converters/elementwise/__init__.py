"""Operators that compute each element of the result from the same position in their inputs."""
