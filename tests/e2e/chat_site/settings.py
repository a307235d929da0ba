from pathlib import Path

from matrix_site.settings import *  # noqa: F403
from matrix_site.settings import STATICFILES_DIRS, TEMPLATES

SITE_DIRECTORY = Path(__file__).parent

ROOT_URLCONF = "tests.e2e.chat_site.urls"
LOGIN_REDIRECT_URL = "matrix:chat"
TEMPLATES[0]["DIRS"] = [SITE_DIRECTORY / "templates", *TEMPLATES[0]["DIRS"]]
STATICFILES_DIRS = [SITE_DIRECTORY / "static", *STATICFILES_DIRS]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
