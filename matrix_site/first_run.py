"""The one-time link at which the first administrator chooses a name and a password."""

from datetime import timedelta

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.core import signing
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters

from conversation.db.connections import execute_sql
from matrix_site.environment import Environment

LINK_LIFETIME = timedelta(days=1)
SETUP_LOCK = int.from_bytes(b"setup")


def _build_signer() -> signing.TimestampSigner:
    return signing.TimestampSigner(salt="matrix_site.first_run", sep=".")


def has_administrator() -> bool:
    """Return whether a superuser can sign in. A user created for a token has no password."""
    return any(user.has_usable_password() and user.password for user in User.objects.filter(is_superuser=True))


def build_setup_invitation(server_url: str) -> str:
    """Return the message with the setup link, or "" if an administrator exists."""
    if has_administrator():
        return ""
    link = (Environment().origin or server_url) + reverse("setup", args=[_build_signer().sign("admin")])
    return f"Create the first administrator at this one-time link:\n\n    {link}\n"


def _is_link_valid(token: str) -> bool:
    try:
        _build_signer().unsign(token, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        return False
    return not has_administrator()


@method_decorator([never_cache, sensitive_post_parameters()], name="dispatch")
class SetupView(View):
    """Creates the first administrator and signs them in."""

    def get(self, request: HttpRequest, token: str) -> HttpResponse:
        if not _is_link_valid(token):
            return self.render_closed_page(request)
        return render(request, "site/setup.html", {"form": UserCreationForm()})

    @transaction.atomic
    def post(self, request: HttpRequest, token: str) -> HttpResponse:
        execute_sql("SELECT pg_advisory_xact_lock(%s)", [SETUP_LOCK])  # Of two submissions at once, one wins.
        if not _is_link_valid(token):
            return self.render_closed_page(request)
        form: UserCreationForm[User] = UserCreationForm(request.POST, instance=User(is_staff=True, is_superuser=True))
        if not form.is_valid():
            return render(request, "site/setup.html", {"form": form})
        login(request, form.save(), backend="django.contrib.auth.backends.ModelBackend")
        return redirect(settings.LOGIN_REDIRECT_URL)

    def render_closed_page(self, request: HttpRequest) -> HttpResponse:
        return render(request, "site/setup_closed.html", status=404)
