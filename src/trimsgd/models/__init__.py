"""The built-in models, and how any model is built from its class or factory."""
