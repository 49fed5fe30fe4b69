"""Rewrites of a traced graph, and choices of how Inductor lowers its nodes. `backend` has their order."""
