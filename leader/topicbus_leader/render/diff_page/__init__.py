"""A patch as one HTML page, for a phone. It runs in a process of its own, and the leader imports none of it.

`parse.py` reads the patch, `renames.py`, `words.py` and `syntax.py` make it easier to read for as long as
`budget.py` lets them, and `page.py` writes it out.
"""
