"""A Django shop in one file, which exports each order to its ERP: every order that commits, and no other.

`python django_shop.py` creates the orders table, and `python django_shop.py runserver` serves the shop.
"""

import os
import sys

import django
import httpx
from django.conf import settings
from django.core.exceptions import BadRequest
from django.core.management import execute_from_command_line
from django.db import close_old_connections, connection, models, transaction
from django.http import JsonResponse
from django.urls import path

from cronfan import App, Context

MOST_PER_ORDER = 10

jobs = App()

# In a project this is settings.py. What matters is that Django and cronfan use the same database.
url = jobs.database.url
settings.configure(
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
# A worker is not started by manage.py, so the jobs module sets Django up before it imports any model.
django.setup()


class Order(models.Model):
    product = models.CharField(max_length=100)
    quantity = models.PositiveIntegerField()

    class Meta:
        app_label = "shop"


@jobs.around_item
def fresh_connections(ctx: Context):
    """Django drops broken and expired connections around each request. Items need the same."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


@jobs.job("export-order", timeout=30)
def export_order(ctx: Context, order_id: int) -> None:
    order = Order.objects.values("id", "product", "quantity").get(id=order_id)
    headers = {"Idempotency-Key": ctx.idempotency_key}
    httpx.post(f"{os.environ['ERP_URL']}/orders", json=order, headers=headers).raise_for_status()


def place_order(request):
    with transaction.atomic():
        order = Order.objects.create(product=request.POST["product"], quantity=int(request.POST["quantity"]))
        export_order.enqueue(order.id, key=order.id, session=connection)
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
    if sys.argv[1:]:
        execute_from_command_line()
