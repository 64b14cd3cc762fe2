"""The ready studies, as YAML files."""
