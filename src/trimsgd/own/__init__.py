"""Users' own optimizers and models, named as `file.py:Class` or `package.module:Class`."""
