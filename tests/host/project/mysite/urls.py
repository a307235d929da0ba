from django.contrib.auth.views import LoginView
from django.urls import include, path  # noqa: F401
from shop import views
from shop.admin import office
from shop.api import api

urlpatterns = [
    path("accounts/login/", LoginView.as_view()),
    path("office/", office.urls),
    path("api/", api.urls),
    path("orders/<int:number>", views.order),
]
