"""The standalone site. Everything an operator chooses comes from the environment: see docs/running.md."""

from datetime import timedelta
from pathlib import Path

from agents.web.serving.limits import MAX_BODY_BYTES
from matrix_site.database import build_database_settings
from matrix_site.embedded.cluster import Cluster
from matrix_site.environment import LOOPBACK_HOSTS, Environment
from matrix_site.home import load_secret_key
from matrix_site.logs import build_logging_settings

_env = Environment()
# templates/ and static/ are inside this package in a wheel, and beside it in a checkout.
_package_directory = Path(__file__).resolve().parent
_assets_directory = _package_directory if (_package_directory / "templates").is_dir() else _package_directory.parent

MATRIX = {"STANDALONE": True, "HOME": _env.home}

DEBUG = _env.debug
SECRET_KEY = _env.secret_key or load_secret_key(_env.home)
LOGGING = build_logging_settings(_env)
ROOT_URLCONF = "matrix_site.urls"
ASGI_APPLICATION = "matrix_site.asgi.application"

INSTALLED_APPS = [
    "matrix_site",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.postgres",
    "axes",
    "ninja",
    "procrastinate.contrib.django",
    "conversation",
    "memory",
    "agents",
]
# Calls that carry a token skip all of this: see handlers.py.
MIDDLEWARE = [
    "servestatic.middleware.ServeStaticMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "matrix_site.handlers.content_security_policy_middleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets_directory / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DATABASES = {"default": build_database_settings(_env.database_url or Cluster(_env.home).url, _env.database_connections)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
if _env.redis_url:
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
            # redis-py's default timeout would drop a subscription that is idle for five seconds.
            "CONFIG": {"hosts": [{"address": _env.redis_url, "socket_timeout": None}]},
        }
    }

LANGUAGE_CODE = "en"
TIME_ZONE = "UTC"
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_BODY_BYTES

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets_directory / "static"]
SERVESTATIC_USE_FINDERS = True  # Files are served from their source directories, without collectstatic.

# Signing in
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
# By name and address together, so that a stranger cannot lock someone out of their account.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 10
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True
AXES_LOCKOUT_TEMPLATE = "site/locked_out.html"
AXES_CLIENT_IP_CALLABLE = "matrix_site.handlers.client_address"

# Facing a network
ALLOWED_HOSTS = [*LOOPBACK_HOSTS, *_env.allowed_hosts]
if _env.public_url:
    ALLOWED_HOSTS.append(str(_env.public_url.host))
    CSRF_TRUSTED_ORIGINS = [_env.origin]
if _env.behind_proxy:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
if _env.origin.startswith("https:"):
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = int(timedelta(days=180).total_seconds())
    SECURE_HSTS_INCLUDE_SUBDOMAINS = True
    # Joining the browsers' preload list is hard to undo, and is for the domain's owner to decide.
    SILENCED_SYSTEM_CHECKS = ["security.W021"]
