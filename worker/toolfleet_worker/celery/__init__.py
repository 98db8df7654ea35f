"""The Celery app, and the intake of Celery's messages."""
