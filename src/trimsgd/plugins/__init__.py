"""Loading and hashing users' code, named as `file.py:Name` or `package.module:Name`, or given
as an object."""
