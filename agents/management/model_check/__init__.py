"""The checks that `check_model` runs against a real model."""
