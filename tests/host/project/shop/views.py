from django.shortcuts import get_object_or_404, render

from shop.models import Order


def order(request, number):
    return render(request, "shop/order.html", {"order": get_object_or_404(Order, number=number, customer=request.user)})
