import uuid

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.auth.models import PermissionsMixin
from django.db import models


class Customer(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = models.BooleanField(default=False)
    api_key = models.CharField(max_length=50, blank=True)
    preferences = models.JSONField(default=dict, blank=True)

    objects = BaseUserManager()
    USERNAME_FIELD = "email"


class Store(models.Model):
    domain = models.CharField(primary_key=True, max_length=100)

    def __str__(self):
        return self.domain


class Order(models.Model):
    number = models.IntegerField(primary_key=True)
    customer = models.ForeignKey(Customer, models.CASCADE)
    status = models.CharField(max_length=20, default="shipped")

    def __str__(self):
        return f"Order {self.number}"
