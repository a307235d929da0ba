"""The URLs of the chat, memory and account pages."""

from django.contrib.auth.decorators import login_required
from django.urls import path
from django.views.decorators.cache import never_cache
from django.views.i18n import JavaScriptCatalog

from agents.web.pages import views
from agents.web.pages.csp import View, add_csp_header


def protect_page(view: View) -> View:
    """Wrap `view` so that it requires a login, is never cached, and has the content security policy."""
    return add_csp_header(never_cache(login_required(view)))


urlpatterns = [
    path("", protect_page(views.render_latest_chat), name="chat"),
    path("new", protect_page(views.render_new_chat), name="new-chat"),
    path("chat/<path:session_id>", protect_page(views.render_chat), name="session"),
    path("memories", protect_page(views.render_memories), name="memories"),
    path("account", protect_page(views.AccountView.as_view()), name="account"),
    path("sign-out", views.SignOutView.as_view(), name="sign-out"),
    path("catalog.js", JavaScriptCatalog.as_view(packages=["agents"]), name="catalog"),
]
