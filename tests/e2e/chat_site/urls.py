from django.urls import include, path
from django.views.generic import TemplateView

from matrix_site import urls as site

urlpatterns = [
    *site.urlpatterns[:-1],  # omit the last pattern, which mounts Matrix at the root
    path("help/", include("agents.urls")),
    path("orders/<int:number>", TemplateView.as_view(template_name="order.html")),
]
