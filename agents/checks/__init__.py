"""System checks. Each names a misconfiguration and its fix, and docs/django.md lists them."""
