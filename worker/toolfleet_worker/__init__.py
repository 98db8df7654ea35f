"""The Celery worker: takes slices, runs calls, renews its lease and reconciles."""
