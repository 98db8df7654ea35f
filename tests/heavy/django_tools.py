"""Tools of a Django project, which queries its database once at import too."""

import os

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection

from toolfleet import tool

DATABASE = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": "postgres",
    "USER": "shop",
    "HOST": "127.0.0.1",
}
settings.configure(DATABASES={"default": DATABASE | {"PORT": os.environ["TOOLFLEET_POSTGRES_PORT"]}})
django.setup()


def query(seconds: float = 0):
    with connection.cursor() as cursor:
        cursor.execute("select pg_backend_pid(), pg_sleep(%s)", [seconds])
        return cursor.fetchone()[0]


async def query_async():
    return await sync_to_async(query)()


query()
tools = [query, query_async, tool(query, name="query_in_child", process=True)]
