"""One module a contender, as form.py describes. Only its own process imports it."""
