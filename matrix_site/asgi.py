"""The standalone site's ASGI application."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "matrix_site.settings")
django.setup(set_prefix=False)

from agents.asgi import with_matrix  # noqa: E402
from matrix_site.handlers import SiteHandler  # noqa: E402

application = with_matrix(SiteHandler())
