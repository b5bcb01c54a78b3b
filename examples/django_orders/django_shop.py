"""A Django shop in one file, which exports each order to its ERP: every order that commits, and no other.

The file is its own manage.py: give it `migrate` first, and then `runserver`.
"""

import os

import django
import httpx
from django.conf import settings
from django.core.exceptions import BadRequest
from django.core.management import execute_from_command_line
from django.db import connection, models, transaction
from django.http import JsonResponse
from django.urls import path

from cronfan import App, Context
from cronfan_tools.django import app

MOST_PER_ORDER = 10

# In a project this is settings.py, and cronfan takes its database from there. This file borrows CRONFAN_DATABASE_URL.
url = App().database.url
settings.configure(
    INSTALLED_APPS=["cronfan_tools.django"],
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["localhost", "127.0.0.1"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends." + url.get_backend_name().replace("sqlite", "sqlite3"),
            "NAME": url.database,
            "USER": url.username,
            "PASSWORD": url.password or "",
            "HOST": url.host or "",
            "PORT": url.port,
        }
    },
)
django.setup()


class Order(models.Model):
    product = models.CharField(max_length=100)
    quantity = models.PositiveIntegerField()
    exported = models.BooleanField(default=False)

    class Meta:
        app_label = "shop"


@app.job("export-order", atomic=True, timeout=30)
def export_order(ctx: Context, order_id: int) -> None:
    order = Order.objects.values("id", "product", "quantity").get(id=order_id)
    headers = {"Idempotency-Key": ctx.idempotency_key}
    httpx.post(f"{os.environ['ERP_URL']}/orders", json=order, headers=headers).raise_for_status()
    Order.objects.filter(id=order_id).update(exported=True)


def place_order(request):
    with transaction.atomic():
        order = Order.objects.create(product=request.POST["product"], quantity=int(request.POST["quantity"]))
        export_order.enqueue(order.id, key=order.id)
        # A failure this late takes the export back along with the order.
        if order.quantity > MOST_PER_ORDER:
            raise BadRequest("Not enough in stock")
    return JsonResponse({"id": order.id}, status=201)


urlpatterns = [path("orders", place_order)]


def create_table() -> None:
    if Order._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            editor.create_model(Order)


if __name__ == "__main__":
    create_table()
    execute_from_command_line()
