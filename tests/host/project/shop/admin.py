from django.contrib import admin

from shop.models import Order

office = admin.AdminSite(name="office")
office.register(Order)
