"""The standalone site's URL configuration."""

from django.contrib import admin
from django.contrib.auth import views as auth
from django.templatetags.static import static
from django.urls import include, path
from django.views.generic import RedirectView

from matrix_site.first_run import SetupView

admin.site.site_header = admin.site.site_title = "Matrix"

urlpatterns = [
    path("admin/", admin.site.urls),
    path("accounts/login/", auth.LoginView.as_view(), name="login"),
    path("accounts/logout/", auth.LogoutView.as_view(), name="logout"),
    path("accounts/password_change/", auth.PasswordChangeView.as_view(), name="password_change"),
    path("accounts/password_change/done/", auth.PasswordChangeDoneView.as_view(), name="password_change_done"),
    path("favicon.ico", RedirectView.as_view(url=static("matrix/icon.svg"))),
    path("setup/<str:token>/", SetupView.as_view(), name="setup"),
    path("", include("agents.urls")),
]
