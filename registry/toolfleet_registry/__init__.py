"""What a tool is, and how one attempt runs. No Redis, no Celery."""
